"""Dates and times of day, however they are written."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rapcal_hf.grading.matching.lexicon import MONTHS
from rapcal_hf.grading.matching.numbers import word_at

_ISO_DATE = re.compile(r"\b(\d{4})[-/.](\d\d)[-/.](\d\d)\b")
_SLASH_DATE = re.compile(r"\b(\d\d?)[/.](\d\d?)[/.](\d{4})\b")
_TIME = re.compile(r"(?i)(?<![\d:.])([01]?\d|2[0-3])(?::|\.(?=\d\d ?[ap]m\b))([0-5]\d)(?![:.]?\d)( ?[ap]m\b)?")


def spell_times(text: str) -> str:
    """Rewrite times of day for the twelve-hour clock.

    >>> spell_times("19:00, 07:30 or 7.30pm")
    '7 pm, 7:30 am or 7:30 pm'
    """

    def spell(time: re.Match[str]) -> str:
        hour, minutes = int(time[1]), "" if time[2] == "00" else f":{time[2]}"
        half = time[3] or ("pm" if hour > 12 else "am" if time[1].startswith("0") else "")
        return f"{hour % 12 or 12}{minutes} {half.strip()}"

    return _TIME.sub(spell, text)


def spell_dates(text: str) -> str:
    """Rewrite dates in digits with the month's name. One such as 7/4/1776 gets both of its readings.

    >>> spell_dates("1776-07-04")
    '04 july 1776'
    """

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
    """Return the dates and lone years among normalised words that hold no filler.

    >>> find_dates(["july", "4", "1776"])
    [Date(year='1776', month='july', day='4')]
    """

    def number_at(index: int, *lengths: int) -> str | None:
        word = word_at(words, index)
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
