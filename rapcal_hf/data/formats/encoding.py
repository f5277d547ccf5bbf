"""Open a text file in the encoding that it was saved in."""

import codecs
import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)

_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "an XLSX workbook or a ZIP archive",
    b"PAR1\x15": "a Parquet file",
    b"\x1f\x8b": "compressed with gzip",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"version https://git-lfs": "a Git LFS pointer",
}
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")
# Western words rarely have four accented letters in a row. Cyrillic, Greek and Asian code pages always do.
_OTHER_SCRIPT = re.compile(rb"[\xc0-\xff]{4}|[\x80-\xff]{6}")


def open_text(path: Path, name: str, encoding: str | None, newline: str | None = None) -> TextIO:
    """Open a file whose every byte is known to decode, so that no error can come halfway through."""
    with path.open("rb") as file:
        head = file.read(4096)
    for signature, kind in _OTHER_FORMATS.items():
        if head.startswith(signature):
            raise InputError(f"{name} is {kind}, not the {path.suffix} text that its name promises.")
    marked = next((codec for mark, codec in _MARKS.items() if head.startswith(mark)), None)
    certain = marked or encoding or _unmarked_utf16(head)
    codec = certain or "utf-8"
    line = _undecodable_line(path, codec)
    if line and not certain and _is_windows_1252(path):
        logger.warning("%s is not UTF-8: reading it as Windows-1252. --encoding names another.", name)
    elif line:
        raise InputError(
            f"{name}, line {line}: the text is not valid {codec.upper().removesuffix('-SIG')}. "
            "Save the file as UTF-8, or name its encoding with --encoding, such as cp1251 or shift_jis."
        )
    return path.open(encoding="cp1252" if line else codec, newline=newline)


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _undecodable_line(path: Path, codec: str) -> int | None:
    decoder = codecs.getincrementaldecoder(codec)()
    line = 1
    try:
        for block in _blocks(path):
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:  # UTF-16 was named, and the file has no byte-order mark.
        return line
    return None


def _is_windows_1252(path: Path) -> bool:
    """Tell it from UTF-8 with a damaged spot and from other code pages, which it would turn to nonsense."""
    high = utf8 = 0
    for block in _blocks(path):
        if _OTHER_SCRIPT.search(block):
            return False
        high += len(block.translate(None, bytes(range(128))))
        utf8 += len(_UTF8_CHARACTER.findall(block))
    # Pairs such as `É”` are valid UTF-8 by chance, but they are a tiny share of real text.
    return utf8 * 20 < high and _undecodable_line(path, "cp1252") is None
