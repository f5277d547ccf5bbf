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

from rapcal_hf.core.permissions import create
from rapcal_hf.errors import InputError

# Process ids mean something only on their own machine, and cluster nodes share their disks.
_MACHINE = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_DRAFT = re.compile(rf"\.rapcal-{_MACHINE}-(\d+)-[0-9a-f]{{8}}\.tmp")


@contextmanager
def atomic_file(path: str | os.PathLike[str], umask: int = 0) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. It becomes `path` if the block ends well.

    The file keeps the permissions of the one that it replaces, less `umask`.
    """
    target = _prepare(path)
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    draft = _draft_beside(target, Path(path).suffix)
    try:
        create(draft, umask, stat.S_IMODE(target.stat().st_mode) | stat.S_IWUSR if target.exists() else None)
        yield draft
        _flush(draft)
        os.replace(draft, target)
        _flush_listing(target.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def _prepare(path: str | os.PathLike[str]) -> Path:
    # Resolved, so that a symbolic link keeps pointing at the result.
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(target.parent)
    return target


def _draft_beside(target: Path, suffix: str) -> Path:
    return target.with_name(f".rapcal-{_MACHINE}-{os.getpid()}-{secrets.token_hex(4)}.tmp{suffix}")


def _remove_abandoned_drafts(folder: Path) -> None:
    if os.name != "posix":
        return  # On Windows, os.kill cannot ask whether a process lives without ending it.
    for entry in folder.glob(".rapcal-*"):
        match = _DRAFT.match(entry.name)
        if match and _has_ended(int(match[1])):
            with suppress(OSError):
                entry.unlink()


def _has_ended(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush_listing(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot flush a folder.
        _flush(folder)
