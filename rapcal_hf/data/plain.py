"""Any value in Python's own types, whether it came as an array or was printed into a cell."""

import ast
import json
import math
import re
import reprlib
import warnings
from collections.abc import Mapping
from typing import Any

from rapcal_hf.data.limits import MAX_FIELD_CHARACTERS, MAX_NESTING, TOO_DEEP


class BadValue(ValueError):
    """Its message goes on from a column's name. The caller adds that name, the file and the row."""


_NUMBERS_AND_BLANKS = frozenset({int, float, bool, type(None)})
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_LIST_ITEM = re.compile(rf"""(?:np\.str_\()?({_QUOTED})\)?|([+-]?[\d.]++(?:[eE][+-]?\d+)?|None)""", re.DOTALL)
_FLAT_LIST = re.compile(rf"\[\s*+(?:(?:{_LIST_ITEM.pattern})(?:\s*+,\s*+|\s++|(?=\])))*+\]", re.DOTALL)
_decode_numbers_as_text = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False).raw_decode

_abridged = reprlib.Repr()
_abridged.maxstring = _abridged.maxother = 60
show = _abridged.repr


def plain(value: Any, depth: int = 0) -> Any:
    """Return a value of any column in Python's own types, within the limits on length and nesting."""
    kind = type(value)
    if kind is str:
        if len(value) > MAX_FIELD_CHARACTERS:
            raise BadValue(f"has {len(value):,} characters, over the limit of {MAX_FIELD_CHARACTERS:,}")
        return value
    if kind in _NUMBERS_AND_BLANKS:
        return value
    if depth >= MAX_NESTING:
        raise BadValue(TOO_DEEP)
    if isinstance(value, list | tuple):
        if _NUMBERS_AND_BLANKS.issuperset(map(type, value)):
            return list(value)
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if kind.__name__ in ("NAType", "NaTType"):  # pandas' blanks, told by name to spare its import
        return None
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and scalars
        return plain(value.tolist(), depth + 1)
    return value


def is_blank(value: Any) -> bool:
    """Whether a value is None, only white space, or the NaN that pandas puts in a gap."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def list_in_text(text: str) -> list[Any] | None:
    """Read a list as JSON, Python or NumPy prints it. Numbers stay text, so that `3.10` keeps its zero."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        items, end = _decode_numbers_as_text(text)
        if end == len(text):
            return items if text.count("[") + text.count("{") < MAX_NESTING else plain(items)
    except json.JSONDecodeError:
        pass
    except RecursionError:
        raise BadValue(TOO_DEEP) from None
    if not _FLAT_LIST.fullmatch(text):
        return None
    # Item by item, because Python would read NumPy's ['a' 'b'] as ['ab'].
    items = _LIST_ITEM.findall(text)
    if any(bare == "..." for _, bare in items):
        raise BadValue("is a list that was printed with `...` in place of some items. Save it as JSON")
    return [_literal(quoted) if quoted else None if bare == "None" else bare for quoted, bare in items]


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes such as \d
            return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise BadValue(f"is neither JSON nor a Python literal: {show(text)}") from None


def structure_in_text(text: str) -> Any:
    """Read nested lists and dictionaries as JSON or Python prints them."""
    try:
        return plain(json.loads(text, strict=False))
    except RecursionError:
        raise BadValue(TOO_DEEP) from None
    except json.JSONDecodeError:
        return plain(_literal(text))
