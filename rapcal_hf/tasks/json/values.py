"""Compare JSON values with gold ones, each by its type."""

import datetime
import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from rapcal_hf.grading.language import ENGLISH, Language
from rapcal_hf.grading.readings import Case, number_readings, unanimous
from rapcal_hf.grading.text import fold

_NUMBER = re.compile(r"-?\d(?:[\d.,'’\s٫٬]{0,40}\d)?")
_PLAIN_NUMBER = re.compile(r"-?(?!0\d)\d+(?:\.\d+)?")


def value_at(document: object, path: Sequence[str]) -> object:
    """What a document holds at the end of a path, or None.

    >>> value_at({"sizes": [3, 4]}, ["sizes", "1"]), value_at({"sizes": [3, 4]}, ["colour"])
    (4, None)
    """
    for name in path:
        if isinstance(document, list):
            document = document[int(name)] if name.isdecimal() and int(name) < len(document) else None
        else:
            document = document.get(name) if isinstance(document, dict) else None
    return document


def same_value(said: object, gold: object) -> bool:
    """Whether two values agree: numbers by value, text ignoring case, accents and spacing, lists in order.

    Null, an empty list, an object of nulls and an absent key are all equal.

    >>> same_value({"n": 2.0, "to": "Café  Sol", "cc": None}, {"to": "cafe sol", "n": 2})
    True
    >>> same_value("2", 2), same_value(1, True), same_value(0, None)
    (False, False, False)
    """
    match said, gold:
        case dict(), dict():
            return all(same_value(said.get(name), gold.get(name)) for name in said.keys() | gold.keys())
        case list(), list():
            return len(said) == len(gold) and all(map(same_value, said, gold))
        case str(), datetime.date() | datetime.time():  # As Parquet holds them.
            return said == gold.isoformat()
        case str(), str():
            return fold(said).split() == fold(gold).split()
        case (bool(), _) | (_, bool()):
            return said is gold
        case int(), int():
            return said == gold
        case int() | float(), int() | float() | Decimal() if not _is_nothing(gold):
            return abs(Decimal(said) - Decimal(gold)) <= abs(Decimal(gold)) * Decimal("1e-12")
    return _is_nothing(said) and _is_nothing(gold)


def is_localised_number(said: object, gold: object) -> bool:
    """Whether both are numbers, of which one is a text with a separator whose meaning depends on the language.

    >>> is_localised_number(1000, "1.000"), is_localised_number("1,5", 1.5), is_localised_number("1.10", "1.1")
    (True, True, False)
    """
    texts = [value.strip() for value in (said, gold) if isinstance(value, str)]
    is_numeric = all(type(value) in (str, int, float, Decimal) for value in (said, gold))
    has_separator = any(re.search(r"[^\d.-]|\.\d{3}(?!\d)", text) for text in texts)
    return is_numeric and has_separator and all(map(_NUMBER.fullmatch, texts))


def same_localised_number(said: object, gold: object, language: Language, as_english: bool) -> bool | None:
    """Whether two such numbers agree, or None if that depends on how they are read. JSON's own have one value.

    >>> [same_localised_number(1000, "1.000", Language(code), False) for code in ("de", "zh", "")]
    [True, False, None]
    """

    def agree(case: Case) -> bool:
        pairs = [(said, case.prediction), (gold, case.answers[0])]
        texts = [text if isinstance(value, str) else f"{Decimal(str(value)):f}" for value, text in pairs]
        return Decimal(texts[0]) == Decimal(texts[1]) if all(map(_PLAIN_NUMBER.fullmatch, texts)) else as_english

    if language == ENGLISH:
        return as_english
    ours, theirs = (value.strip() if isinstance(value, str) else "" for value in (said, gold))
    return unanimous(map(agree, number_readings(Case(ours, [theirs], "", ()), language)))


def _is_nothing(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_nothing, value.values()))
    return value is None or value == [] or (isinstance(value, float) and not math.isfinite(value))


def paths_in(document: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path of each value that is not null or empty.

    >>> list(paths_in({"sizes": [3, 4], "colour": None}))
    [('sizes', '0'), ('sizes', '1')]
    """
    if isinstance(document, dict | list):
        for name, value in document.items() if isinstance(document, dict) else enumerate(document):
            yield from paths_in(value, (*path, str(name)))
    elif not _is_nothing(document):
        yield path
