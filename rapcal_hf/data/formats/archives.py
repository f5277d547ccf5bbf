"""The bytes of a file that may be compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from rapcal_hf.errors import InputError


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(members) != 1:
            raise zipfile.BadZipFile(f"it holds {len(members)} files")
        return archive.open(members[0])


UNPACKERS: dict[str, Callable[[Path], io.BufferedIOBase | IO[bytes]]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
    ".zip": _only_member,
}


def open_bytes(path: Path) -> io.BufferedIOBase | IO[bytes]:
    unpack = UNPACKERS.get(path.suffix.lower())
    return unpack(path) if unpack else path.open("rb")


def byte_blocks(path: Path, name: str) -> Iterator[bytes]:
    try:
        with open_bytes(path) as file:
            yield from iter(partial(file.read, 4096), b"")
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{name} cannot be unpacked ({error}). Fetch it again, or give the table in it.") from None
