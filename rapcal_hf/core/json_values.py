"""JSON for the values that tables and features hold beyond JSON's own types."""

import base64
import datetime
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

_TAG = "__rapcal_type__"
_DECODERS: dict[type, Callable[[Any], object]] = {
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    Decimal: Decimal,
    bytes: base64.b64decode,
    np.ndarray: lambda value: np.frombuffer(bytearray(value[0]), value[1]).reshape(value[2]),
}


def to_json(value: object) -> object:
    """The `default` of `json.dumps`: dates in ISO form, bytes in Base64, arrays as lists."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal | UUID | datetime.timedelta | Path):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be stored")


def tagged(value: object) -> object:
    """As `to_json`, with the value's type, so that `untagged` restores it."""
    if isinstance(value, np.ndarray):
        return {_TAG: "ndarray", "value": [value.tobytes(), value.dtype.str, value.shape]}
    kind = next((kind for kind in _DECODERS if isinstance(value, kind)), None)
    return to_json(value) if kind is None else {_TAG: kind.__name__, "value": to_json(value)}


def untagged(item: dict[str, object]) -> object:
    """The `object_hook` of `json.loads`."""
    if _TAG in item:
        for kind, decode in _DECODERS.items():
            if kind.__name__ == item[_TAG]:
                return decode(item["value"])
    return item
