"""Open a text file in the encoding that it was saved in."""

import codecs
import io
import logging
from itertools import islice
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from rapcal_hf.data.formats.archives import byte_blocks, open_bytes
from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)

# Left to choose among all code pages, the library takes short Western text for Urdu or Icelandic.
_UNMARKED = {"cp1252": "Windows-1252", "utf_16_le": "UTF-16", "utf_16_be": "UTF-16"}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", *_UNMARKED]
_OTHER_FORMATS = {
    b"PK\x03\x04": "an XLSX workbook or a ZIP archive",
    b"PAR1\x15": "a Parquet file",
    b"\x1f\x8b": "compressed with gzip",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"version https://git-lfs": "a Git LFS pointer",
}


def open_text(path: Path, name: str, encoding: str | None, newline: str | None = None) -> TextIO:
    """Open a file whose every byte is known to decode, so that no error can come halfway through."""
    head = next(byte_blocks(path, name), b"")
    for signature, kind in _OTHER_FORMATS.items():
        if head.startswith(signature):
            raise InputError(f"{name} is {kind}, not the {path.suffix} text that its name promises.")
    # Plain ASCII says nothing of the encoding, and the first accent may come a gigabyte into the file.
    sample = b"".join(islice((block for block in byte_blocks(path, name) if not block.isascii() or 0 in block), 256))
    guess = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    codec = guess.encoding if guess and (guess.bom or not (encoding or _begins_as_utf8(sample))) else encoding
    codec = "utf-8-sig" if codecs.lookup(codec or "utf-8").name == "utf-8" else str(codec)
    _check_decodes(path, name, codec)
    if not encoding and codec in _UNMARKED:
        logger.warning("%s is not UTF-8: reading it as %s. --encoding names another.", name, _UNMARKED[codec])
    return io.TextIOWrapper(open_bytes(path), codec, newline=newline)  # type: ignore[type-var]


def _begins_as_utf8(sample: bytes) -> bool:
    """UTF-8 is not left to the guess, which goes by how tidy a text looks and so misreads valid files of symbols."""
    first_beyond_ascii = sample.lstrip(bytes(range(128)))[:4]
    return 0 not in sample[:2] and not "\udc80" <= first_beyond_ascii.decode(errors="surrogateescape")[:1] <= "\udcff"


def _check_decodes(path: Path, name: str, codec: str) -> None:
    line = 1
    try:
        for text in codecs.iterdecode(byte_blocks(path, name), codec):
            line += text.count("\n")
    except UnicodeError as error:  # The plain kind: UTF-16 was named, and the file has no byte-order mark.
        line += error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
        raise InputError(
            f"{name}, line {line}: the text is not valid {codec.upper().removesuffix('-SIG')}. "
            "Save the file as UTF-8, or name its encoding with --encoding, such as cp1251 or shift_jis."
        ) from None
