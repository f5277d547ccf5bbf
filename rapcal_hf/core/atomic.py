"""Replace a file in one step, so that a kill or a full disk never damages the earlier one."""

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

from rapcal_hf.core.permissions import create
from rapcal_hf.errors import InputError

# Process ids mean something only on their own machine, and cluster nodes share their disks.
_PREFIX = f".rapcal-{zlib.crc32(socket.gethostname().encode()):08x}"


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
