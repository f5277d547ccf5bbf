"""Numbers and dates, however they are written."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from rapcal_hf.grading.matching.lexicon import MONTHS, NUMBER_WORDS, ORDINAL_WORDS, SCALES

# Longer runs of digits are codes, which are compared as text.
_NUMERAL = re.compile(r"-?\d{1,20}(\.\d{1,6})?")
_ISO_DATE = re.compile(r"\b(\d{4})[-/.](\d\d)[-/.](\d\d)\b")
_SLASH_DATE = re.compile(r"\b(\d\d?)[/.](\d\d?)[/.](\d{4})\b")


def read_number(words: Sequence[str], start: int) -> tuple[str, int] | None:
    """Read the number that begins at `words[start]`. Return its digits and the index after it, or None."""
    first, end = words[start], start + 1
    following = words[end] if end < len(words) else ""
    if first in ORDINAL_WORDS:
        return str(ORDINAL_WORDS[first]), end
    if _NUMERAL.fullmatch(first):
        if first.startswith("0") and first.isdigit() and len(first) > 2:
            return first, end  # "007" is a name.
        value = Decimal(first)
    elif first in NUMBER_WORDS and (first, following) != ("one", "of"):
        value = Decimal(NUMBER_WORDS[first])
    elif first in SCALES:
        value = Decimal(SCALES[first])
    else:
        return None
    total, spelled = Decimal(0), first.isalpha()
    while end < min(len(words), start + 24):
        word = words[end]
        small = NUMBER_WORDS.get(word, ORDINAL_WORDS.get(word)) if spelled else None
        if word in SCALES:
            value = (value or Decimal(1)) * SCALES[word]
            if SCALES[word] >= 1000:
                total, value = total + value, Decimal(0)
        elif small and (total or value >= 20) and value % (10 if small < 10 else 100) == 0:
            value += small
        elif small and small >= 10 and end == start + 1 and 11 <= value <= 20:
            value = value * 100 + small  # "nineteen eighty-four"
        elif not (word == "and" and spelled and words[end - 1] in SCALES):
            break
        end += 1
    return f"{(total + value).normalize():f}", end


def spell_dates(text: str) -> str:
    """Rewrite dates in figures with the month's name. One such as 7/4/1776 gets both of its readings."""

    def spell(match: re.Match[str], *readings: tuple[int, int, int]) -> str:
        dates = [[match[group] for group in reading] for reading in readings]
        valid = (f"{d} {MONTHS[int(m) - 1]} {y}" for d, m, y in dates if 1 <= int(m) <= 12)
        return " ".join(valid) or match[0]

    text = _ISO_DATE.sub(lambda match: spell(match, (3, 2, 1)), text)
    return _SLASH_DATE.sub(lambda match: spell(match, (1, 2, 3), (2, 1, 3)), text)


class Date(NamedTuple):
    """The parts of a date, with None for those that are not given."""

    year: str | None
    month: str | None
    day: str | None


def find_dates(words: Sequence[str]) -> list[Date]:
    """Return the dates and bare years among normalised words that hold no filler."""

    def number_at(index: int, *lengths: int) -> str | None:
        word = words[index] if 0 <= index < len(words) else ""
        return word if word.isdigit() and len(word) in lengths else None

    dates, used = [], set()
    for i, word in enumerate(words):
        if word in MONTHS:
            day_after = number_at(i + 1, 1, 2)
            year_at = i + 2 if day_after else i + 1
            dates.append(Date(number_at(year_at, 3, 4), word, day_after or number_at(i - 1, 1, 2)))
            used.add(year_at)
        elif i not in used and number_at(i, 4):
            dates.append(Date(word, None, None))
    return dates
