"""Replace a file or a folder in one step, so that a kill or a full disk never damages the earlier one."""

import ctypes
import os
import re
import secrets
import shutil
import socket
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rapcal_hf.errors import InputError

# Process ids mean something only on their own machine, and cluster nodes share their disks.
_MACHINE = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_DRAFT = re.compile(rf"\.rapcal-{_MACHINE}-(\d+)-[0-9a-f]{{8}}\.tmp")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. It becomes `path` if the block ends well."""
    target = _prepare(path)
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    draft = _draft_beside(target, Path(path).suffix)
    try:
        yield draft
        _flush(draft)
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
        _flush_listing(target.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def atomic_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary folder. It replaces `path`, with all that is in it, if the block ends well."""
    target = _prepare(path)
    if target.exists() and not target.is_dir():
        raise InputError(f"{path} is a file. Give the name of a folder to write.")
    aside = target.with_name(f".{target.name}.previous")
    if aside.is_dir() and not target.exists():
        aside.rename(target)  # An earlier run was killed between the two renames of `_swap`.
    draft = _draft_beside(target)
    draft.mkdir()
    try:
        yield draft
        for entry in draft.rglob("*"):
            if entry.is_file():
                _flush(entry)
        _flush_listing(draft)
        if target.exists():
            shutil.copymode(target, draft)
            _swap(draft, target, aside)
        else:
            draft.rename(target)
        _flush_listing(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _prepare(path: str | os.PathLike[str]) -> Path:
    # Resolved, so that a symbolic link keeps pointing at the result.
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(target.parent)
    return target


def _draft_beside(target: Path, suffix: str = "") -> Path:
    return target.with_name(f".rapcal-{_MACHINE}-{os.getpid()}-{secrets.token_hex(4)}.tmp{suffix}")


def _remove_abandoned_drafts(folder: Path) -> None:
    if os.name != "posix":
        return  # On Windows, os.kill cannot ask whether a process lives without ending it.
    for entry in folder.glob(".rapcal-*"):
        match = _DRAFT.match(entry.name)
        if match and _has_ended(int(match[1])):
            with suppress(OSError):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _has_ended(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _swap(draft: Path, target: Path, aside: Path) -> None:
    if _exchange(draft, target):
        return
    shutil.rmtree(aside, ignore_errors=True)
    target.rename(aside)
    try:
        draft.rename(target)
    except BaseException:
        if not target.exists():
            aside.rename(target)
        raise
    shutil.rmtree(aside, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one system call, where the system and the file system have one."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return rename(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE) == 0


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush_listing(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot flush a folder.
        _flush(folder)
