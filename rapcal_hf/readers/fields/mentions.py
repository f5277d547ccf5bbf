"""Find the numbers, dates and times in a text, however they are written, and the names that a code stands for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from functools import cache, lru_cache
from typing import NamedTuple

from babel import Locale, localedata
from babel.numbers import get_currency_name
from dateutil import parser

from rapcal_hf.grading.language import ENGLISH, Language
from rapcal_hf.grading.number_words import PARSED_LANGUAGES, scale_words, spelled_numbers
from rapcal_hf.grading.separators import groupings, with_plain_numbers

NUMBER, DATE, TIME = "number", "date", "time"
_DIGITS = r"\d{1,3}(?:['’\xa0\u2009\u202f ]\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)*|\.\d+"
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)%-])(?<!\d )[-−])?(?P<currency>[$€£¥₹])?"
    rf"(?<![\d.,])(?P<digits>{_DIGITS})(?: ?(?P<unit>%|[^\W\d]+))?"
)
# CLDR's long forms cover "million". Any of these may be a unit as well, so the number keeps both values.
_SHORT_SCALES = {
    name: Decimal(10) ** n for name, n in {"k": 3, "m": 6, "b": 9, "bn": 9, "%": -2, "percent": -2}.items()
}
_TIME = re.compile(r"(?i)(?<![\d:.+])\d\d?(?:(?:[:.]\d\d){0,2} ?[ap]\.?m\b|(?::\d\d){1,2}(?!\d))")
_NUMERIC_DATE = r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?|(?P<first>\d\d?)(?P<b>[-/.])(?P<second>\d\d?)(?P=b)(?:\d{4}|\d\d)"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|er)?(?![\d:])", r"(?:,? (?:de )?|-)\d{4}"
# dateutil takes what a date leaves out from a default, so two defaults show what it has. Both years are leap years.
_DEFAULTS = datetime(4, 1, 1), datetime(8, 3, 2)

# A number, or the year, month and day of a date, or the hour and minute of a time. None is a part that is not given.
Reading = tuple[Decimal | int | None, ...]


class Mention(NamedTuple):
    """A typed value in a text. "3/4/2025" and "5m" have two readings."""

    start: int
    end: int
    kind: str
    readings: frozenset[Reading]

    def agrees_with(self, other: "Mention") -> bool:
        """Whether the two may be one value. A date without its year may be in any."""
        return self.kind == other.kind and any(
            all(
                a == b or (index == 0 and None in (a, b))
                for index, (a, b) in enumerate(zip(ours, theirs, strict=True))
            )
            for ours in self.readings
            for theirs in other.readings
        )


def mentions_in(text: str, language: Language = ENGLISH) -> list[Mention]:
    """All mentions, in order. The parts of a date or a time are numbers too.

    >>> text = "Forty-two came on 3 May, and paid $1.2 million."
    >>> [(text[found.start : found.end], found.kind) for found in mentions_in(text)]
    [('Forty-two', 'number'), ('3', 'number'), ('3 May', 'date'), ('$1.2 million', 'number')]
    """
    code = language.code if localedata.exists(language.code or "-") else "en"
    found = [*_numbers(text, language, code), *_dates(text, code), *_times(text)]
    return sorted((mention for mention in found if mention.readings), key=lambda mention: mention[:2])


def typed_parts(value: object) -> list[Mention]:
    """A value as a number, a date, a time, or both of the last. Any other text has no parts.

    >>> [[part.kind for part in typed_parts(value)] for value in (2.5, "2025-03-04T09:30:00Z", "Room 4", "007")]
    [['number'], ['date', 'time'], [], []]
    """
    if isinstance(value, int | float):
        return [Mention(0, 0, NUMBER, frozenset([(Decimal(str(value)),)]))]
    text = re.sub(r"(?<=\d:\d\d)(?:\.\d+)?(?:Z|[-+]\d\d:?\d\d)?$", "", str(value).strip())
    found = [] if len(text) > 60 else mentions_in(text)
    if moments := [mention for mention in found if mention.kind != NUMBER]:
        is_whole = len(text) - sum(mention.end - mention.start for mention in moments) <= len(moments) - 1
        return moments if is_whole else []
    return [mention for mention in found if mention[:2] == (0, len(text)) and not re.match(r"0\d", text)]


@lru_cache(maxsize=1024)
def names_of(code: str, language: str = "en") -> tuple[str, ...]:
    """What a text may have for the ISO code of a currency, a country or a language.

    >>> names_of("GBP"), names_of("DE", "fr")
    (('british pound', 'british pounds', 'pound', 'pounds', '£'), ('allemagne', 'germany'))
    """
    names: set[str] = set()
    for locale in map(Locale.parse, {"en", language if localedata.exists(language or "-") else "en"}):
        names.update(filter(None, [locale.territories.get(code), locale.languages.get(code)]))
        if code in locale.currencies:
            full = [get_currency_name(code, count, locale) for count in (1, 2)]
            symbol = locale.currency_symbols.get(code, code)
            # In Canada, "$" and "dollars" are Canadian.
            names.update([*full, *(name.split()[-1] for name in full), symbol, symbol.lstrip("ABCDHKMNRTXZ") or code])
    return tuple(sorted({name.lower() for name in names - {code} if len(name) > 1 or not name.isalpha()}))


def _numbers(text: str, language: Language, code: str) -> Iterator[Mention]:
    scales = _scales(code)
    for match in _NUMBER.finditer(text):
        values, unit = set[Decimal](), (match["unit"] or "").lower()
        # A discount of "-$5" is 5 as well, and "2 100" may be two numbers.
        signs = [1] if not match["minus"] else [-1, 1] if match["currency"] else [-1]
        for digits in {match["digits"], *match["digits"].split(" ")}:
            for grouping in groupings(language):
                with suppress(InvalidOperation):
                    values.update(Decimal(with_plain_numbers(digits, grouping)) * sign for sign in signs)
        if unit in scales or unit in _SHORT_SCALES:
            scaled = {value * (scales.get(unit) or _SHORT_SCALES[unit]) for value in values}
            values, end = scaled | (set() if unit in scales else values), match.end()
        else:
            end = match.end("digits")
        yield Mention(match.start(), end, NUMBER, frozenset((value,) for value in values))
    for start, end, value in spelled_numbers(text, code if code in PARSED_LANGUAGES else "en", ordinals=True):
        if text[start:end].lower() not in scales:
            yield Mention(start, end, NUMBER, frozenset([(value,)]))


_scales = cache(scale_words)


def _dates(text: str, code: str) -> Iterator[Mention]:
    pattern, reader = _calendar(code)
    matches = list(pattern.finditer(text))
    # One date that can be read only day first, or month first, settles the others.
    orders = {int(m["first"]) > 12 for m in matches if m["first"] and max(int(m["first"]), int(m["second"])) > 12}
    for match in matches:
        readings: set[Reading] = set()
        for day_first in ([True] if match["b"] == "." else orders or [True, False]) if match["first"] else [False]:
            with suppress(ValueError, OverflowError):
                one, other = (
                    reader.parse(match[0], default, dayfirst=day_first, fuzzy=True).timetuple()[:3]
                    for default in _DEFAULTS
                )
                readings.add(tuple(a if a == b else None for a, b in zip(one, other, strict=True)))
        yield Mention(*match.span(), DATE, frozenset(readings))


@cache
def _calendar(code: str) -> tuple[re.Pattern[str], parser.parser]:
    """A pattern for dates, and a parser of them, with the months' names in English and in this language."""
    lists = [names for kind in Locale.parse(code).months.values() for size, names in kind.items() if size != "narrow"]

    months = [
        (*english, *filter(str.isalpha, (names[number].rstrip(".") for names in lists)))
        for number, english in enumerate(parser.parserinfo.MONTHS, 1)
    ]

    class Names(parser.parserinfo):
        MONTHS = months

    month = rf"(?:{'|'.join(sorted({name for own in months for name in own}))})\b\.?"
    written = (
        rf"{_DAY}\.?(?: of | de |[\s-])?{month}(?:{_YEAR}|-\d\d)?|\b{month}(?: (?:the )?{_DAY}(?:{_YEAR})?|{_YEAR})"
    )
    return re.compile(rf"(?i)(?<![\d/])(?:{_NUMERIC_DATE}|{written})(?!\d)"), parser.parser(Names())


def _times(text: str) -> Iterator[Mention]:
    for match in _TIME.finditer(text):
        with suppress(ValueError, OverflowError):
            time = parser.parse(re.sub(r"(?<=\d)\.(?=\d)", ":", match[0]), default=_DEFAULTS[0])
            # "At 2:30" may be in the afternoon, and "02:30" is not.
            is_open = re.fullmatch(r"(?:[1-9]|1[01]):\d\d", match[0])
            hours = [time.hour, time.hour + 12] if is_open else [time.hour]
            yield Mention(*match.span(), TIME, frozenset((hour, time.minute) for hour in hours))
