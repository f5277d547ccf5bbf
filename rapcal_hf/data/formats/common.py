"""What the writers share: a spool for the rows, and their values as spreadsheet cells."""

import datetime
import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from rapcal_hf.core.json_values import to_json
from rapcal_hf.core.rows import Row
from rapcal_hf.data.plain import has_flag, is_blank
from rapcal_hf.errors import InputError

# Returns all rows in chunks, from the start on each call.
Chunks = Callable[[], Iterable[Sequence[Row]]]

_CHUNK_ROWS = 2048
json_text = json.JSONEncoder(ensure_ascii=False, default=to_json).encode
# A signed number is harmless, and escaping it would spoil columns of numbers that pass through as text.
_RISKY = re.compile(r"'*+(?![+-][0-9]*+[.,]?[0-9]++(?:[eE][+-]?[0-9]++)?%?\Z)(?:[\t\r]|\s*+(?:[=+\-@＝＋－＠]|\Z))")


@contextmanager
def writing_row(name: str, number: int) -> Iterator[None]:
    """Turn a `TypeError` or `ValueError` into an `InputError` that names the file and the row."""
    try:
        yield
    except (TypeError, ValueError) as error:
        cause = str(error)
        if isinstance(error, UnicodeEncodeError):
            cause = f"it holds half of a character ({error.object[error.start]!a}). Write .jsonl instead"
        raise InputError(f"{name}: row {number} of the data cannot be written: {cause}.") from None


@contextmanager
def spooled(rows: Iterable[Row], beside: Path) -> Iterator[tuple[list[str], Chunks]]:
    """Buffer rows on disk, and yield their columns and chunks. A header comes first, yet depends on the last row."""
    # Beside the result, because the system's temporary folder is often held in memory.
    with tempfile.TemporaryFile(dir=beside.parent) as file:
        columns: dict[str, None] = {}
        remaining, n_chunks = iter(rows), 0
        while chunk := list(islice(remaining, _CHUNK_ROWS)):
            columns |= dict.fromkeys(chain.from_iterable(chunk))
            pickle.dump(chunk, file)  # The file has no name, so only this process can have written it.
            n_chunks += 1

        def chunks() -> Iterator[list[Row]]:
            file.seek(0)
            return (pickle.load(file) for _ in range(n_chunks))

        yield list(columns), chunks


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or that would read as blank.

    Such text gets one even if it starts with apostrophes of its own, so the reader can always strip exactly one.
    """
    return f"'{text}" if _RISKY.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _RISKY.match(text) else text


def write_cells(rows: Iterable[Row], path: Path, name: str, write: Callable[[int, dict[str, object]], None]) -> None:
    """Pass `write` the header as row 0, then each row, as cells: None, escaped text, numbers, booleans and dates."""
    with spooled(rows, path) as (columns, chunks):
        if columns:
            with writing_row(name, 0):
                write(0, {column: escape(str(column)) for column in columns})
        for number, row in enumerate(chain.from_iterable(chunks()), 1):
            with writing_row(name, number):
                cells = {column: _cell(row, column) for column in columns}
                if all(map(is_blank, cells.values())):
                    raise ValueError("it has no values, and would be read as a blank line")
                write(number, cells)


def _cell(row: Row, column: str) -> object:
    value = row.get(column)
    if hasattr(value, "tolist"):
        value = to_json(value)
    if isinstance(value, str):
        # An empty answer differs from a missing one by its flag, or else by the escape character.
        if not value and (column != "prediction" or has_flag(row, "empty")):
            return None
        return escape(value)
    if value is None or isinstance(value, int | float | datetime.date | datetime.time):
        return value
    return json_text(value) if isinstance(value, list | tuple | dict) else escape(str(to_json(value)))
