"""Writing files safely: atomically, as private as their source, and with checksums."""

import hashlib
import os
import re
import secrets
import socket
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rapcal_hf.errors import InputError

_GROUP, _OTHERS = 0o070, 0o007
# Process ids mean something only on their own machine, and cluster nodes share their disks.
_PREFIX = f".rapcal-{zlib.crc32(socket.gethostname().encode()):08x}"


def umask_of_file(path: Path) -> int:
    """The umask that makes a copy no more readable than this file."""
    if os.name != "posix":
        return 0
    status = path.stat()
    others = 0 if status.st_mode & stat.S_IROTH else _OTHERS
    # A copy belongs to the user's own group, whose members count as others for a file of another group.
    group_reads = status.st_mode & stat.S_IRGRP if status.st_gid == os.getegid() else not others
    return others | (0 if group_reads else _GROUP)


def create(path: Path, umask: int, mode: int | None = None) -> None:
    """Create the file if it is missing, set `mode` if that is given, and clear the bits in `umask`."""
    path.touch(0o666 & ~umask)
    status = path.stat()
    if umask and status.st_gid != os.getegid():  # The group was inherited from a setgid folder.
        umask |= _GROUP
    if (wanted := (stat.S_IMODE(status.st_mode) if mode is None else mode) & ~umask) != stat.S_IMODE(status.st_mode):
        path.chmod(wanted)


@contextmanager
def atomic_file(path: str | os.PathLike[str], umask: int = 0) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. It becomes `path` if the block succeeds.

    The file keeps the permissions of the one that it replaces, less `umask`.
    """
    target = Path(path).expanduser().resolve()  # Resolved, so that a symlink keeps pointing at the result.
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_files(target.parent)
    temporary = target.with_name(f"{_PREFIX}-{os.getpid()}-{secrets.token_hex(4)}.tmp{Path(path).suffix}")
    try:
        create(temporary, umask, stat.S_IMODE(target.stat().st_mode) | stat.S_IWUSR if target.exists() else None)
        yield temporary
        _fsync(temporary)
        os.replace(temporary, target)
        with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
            _fsync(target.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def _remove_abandoned_files(folder: Path) -> None:
    """Delete the temporary files of killed processes."""
    for entry in folder.glob(f"{_PREFIX}-*"):
        if (match := re.match(rf"{re.escape(_PREFIX)}-(\d+)-", entry.name)) and not psutil.pid_exists(int(match[1])):
            with suppress(OSError):
                entry.unlink()


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def file_checksum(path: Path) -> str:
    """The file's SHA-256, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
