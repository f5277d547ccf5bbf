"""What the writers share: a spool for the rows, and their values as spreadsheet cells."""

import datetime
import json
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

from rapcal_hf.core.json_values import to_json
from rapcal_hf.core.rows import Row
from rapcal_hf.data.plain import has_flag, is_blank
from rapcal_hf.errors import InputError

_CHUNK_ROWS = 2048
json_text = json.JSONEncoder(ensure_ascii=False, default=to_json).encode
# A signed number is harmless, and escaping it would spoil columns of numbers that pass through as text.
_RISKY = re.compile(r"'*+(?![+-][0-9]*+[.,]?[0-9]++(?:[eE][+-]?[0-9]++)?%?\Z)(?:[\t\r]|\s*+(?:[=+\-@＝＋－＠]|\Z))")


def unwritable(name: str, row: int | str, cause: Exception | str) -> InputError:
    if isinstance(cause, UnicodeEncodeError):
        cause = f"it holds half of a character ({cause.object[cause.start]!a}). Write .jsonl instead"
    return InputError(f"{name}: row {row} of the data cannot be written: {cause}.")


class Spool:
    """Rows buffered on disk. A header or a schema comes first in a file, yet depends on the last row."""

    def __init__(self, rows: Iterable[Row], file: IO[bytes]) -> None:
        self._file = file
        self._n_chunks = 0
        columns: dict[str, None] = {}
        remaining = iter(rows)
        while chunk := list(islice(remaining, _CHUNK_ROWS)):
            columns |= dict.fromkeys(chain.from_iterable(chunk))
            pickle.dump(chunk, file)  # The file has no name, so only this process can have written it.
            self._n_chunks += 1
        self.columns = list(columns)

    def chunks(self) -> Iterator[list[Row]]:
        self._file.seek(0)
        for _ in range(self._n_chunks):
            yield pickle.load(self._file)

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self.chunks())


@contextmanager
def spooled(rows: Iterable[Row], beside: Path) -> Iterator[Spool]:
    # Beside the result, because the system's temporary folder is often held in memory.
    with tempfile.TemporaryFile(dir=beside.parent) as file:
        yield Spool(rows, file)


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or that would read as blank.

    Such text gets one even if it starts with apostrophes of its own, so the reader can always strip exactly one.
    """
    return f"'{text}" if _RISKY.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _RISKY.match(text) else text


def cell_rows(spool: Spool, name: str) -> Iterator[tuple[int, list[object]]]:
    """Yield the header as row 0, then each row, as cells: None, escaped text, numbers, booleans and dates."""
    if spool.columns:
        yield 0, [escape(str(column)) for column in spool.columns]
    for number, row in enumerate(spool, 1):
        try:
            cells = [_cell(row, column) for column in spool.columns]
        except (TypeError, ValueError) as error:
            raise unwritable(name, number, error) from None
        if all(map(is_blank, cells)):
            raise unwritable(name, number, "it has no values, and would be read as a blank line")
        yield number, cells


def _cell(row: Row, column: str) -> object:
    value = row.get(column)
    if hasattr(value, "tolist"):
        value = to_json(value)
    if isinstance(value, str):
        # An empty answer is told from no answer by its flag, or else by the escape alone.
        if not value and (column != "prediction" or has_flag(row, "empty")):
            return None
        return escape(value)
    if value is None or isinstance(value, int | float | datetime.date | datetime.time):
        return value
    return json_text(value) if isinstance(value, list | tuple | dict) else escape(str(to_json(value)))
