"""The names behind the numbers of a `datasets.ClassLabel`: 0 may mean "correct"."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from rapcal_hf.data.plain import Record
from rapcal_hf.data.values import KEY_COLUMNS

_Names: TypeAlias = "list[str] | dict[str, _Names] | None"


class NamedRecord(dict[object, object]):
    """A record with names for its labels. A column that only passes through gets its `numbers` back."""

    def __init__(self, record: Record, labels: Mapping[object, _Names]) -> None:
        self.numbers = {column: value for column, value in record.items() if column in labels}
        super().__init__({**record, **{column: _named(n, labels[column]) for column, n in self.numbers.items()}})


def with_label_names(records: Iterable[Record], features: Mapping[str, object]) -> Iterator[Record]:
    """Put each label's name in place of its number, at any depth. `features` is as `Features.to_dict` gives it.

    >>> features = {"correct": {"_type": "ClassLabel", "names": ["right", "wrong"]}}
    >>> list(with_label_names([{"correct": 0}, {"correct": -1}], features))
    [{'correct': 'right'}, {'correct': None}]
    """
    labels: dict[object, _Names] = {
        column: names for column, kind in features.items() if column not in KEY_COLUMNS and (names := _names(kind))
    }
    return (NamedRecord(record, labels) if labels else record for record in records)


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
