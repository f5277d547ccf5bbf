"""Values as the cells of a spreadsheet, with an escape that keeps text from running as a formula.

Text that a spreadsheet would run, or that would be taken for a blank, gets an apostrophe in front. So does
such text behind apostrophes of its own, which lets the reader take off exactly one.
"""

import datetime
import re
from collections.abc import Iterator

from rapcal_hf.core.json_values import to_json
from rapcal_hf.core.rows import Row
from rapcal_hf.data.formats.common import Spool, json_text, unwritable
from rapcal_hf.data.plain import has_flag, is_blank

# A signed number is harmless, and escaping it would spoil columns of numbers that pass through as text.
_RISKY = re.compile(r"'*+(?![+-][0-9]*+[.,]?[0-9]++(?:[eE][+-]?[0-9]++)?%?\Z)(?:[\t\r]|\s*+(?:[=+\-@＝＋－＠]|\Z))")


def escape(text: str) -> str:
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
