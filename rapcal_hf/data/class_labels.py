"""The names behind the numbers of a `datasets.ClassLabel`: 0 may well stand for "correct"."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from rapcal_hf.data.plain import Record
from rapcal_hf.data.values import KEY_COLUMNS

_Names: TypeAlias = "list[str] | dict[str, _Names] | None"


def with_label_names(records: Iterable[Record], features: Mapping[str, object]) -> Iterator[Record]:
    """Put each label's name in place of its number, at any depth. `features` is as `Features.to_dict` gives it.

    >>> features = {"correct": {"_type": "ClassLabel", "names": ["right", "wrong"]}}
    >>> list(with_label_names([{"correct": 0}, {"correct": -1}], features))
    [{'correct': 'right'}, {'correct': None}]
    """
    labels = {column: names for column, feature in features.items() if (names := _names(feature))}
    labels = {column: names for column, names in labels.items() if column not in KEY_COLUMNS}
    for record in records:
        yield {column: _named(value, labels.get(column)) for column, value in record.items()} if labels else record


def _names(feature: object) -> _Names:
    match feature:
        case {"_type": "ClassLabel", "names": list(classes)}:
            return classes
        case {"_type": str(), "feature": item} | [item]:
            return _names(item)
        case dict():
            return {key: names for key, item in feature.items() if (names := _names(item))}
    return None


def _named(value: object, names: _Names) -> object:
    if names and isinstance(value, list):
        return [_named(item, names) for item in value]
    if isinstance(names, dict) and isinstance(value, dict):
        return {key: _named(item, names.get(key)) for key, item in value.items()}
    if isinstance(names, list) and type(value) is int and value < len(names):
        return names[value] if value >= 0 else None
    return value
