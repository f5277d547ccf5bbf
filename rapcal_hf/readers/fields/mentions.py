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
from rapcal_hf.readers.fields.symbols import CURRENCY_SIGNS, MINUS, may_be_punctuation

NUMBER, DATE, TIME = "number", "date", "time"
_DIGITS = r"\d{1,3}(?:['’\xa0\u2009\u202f ]\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)*|\.\d+"
# Other codes are words too, such as ALL, TOP and PHP.
_CODE = "USD|CAD|AUD|NZD|SGD|HKD|MXN|BRL|EUR|GBP|JPY|CNY|INR|KRW|ILS|VND|CHF|SEK|NOK|DKK|PLN|CZK|ZAR|AED"
_CURRENCY = rf"\b(?:{_CODE})|(?:\b[A-Z]{{1,2}}(?=\$))?[{CURRENCY_SIGNS}]"
_UNIT_BEFORE = re.compile(rf"({_CURRENCY})[ (]?[-−–]?\Z")
_UNIT_AFTER = re.compile(rf" ?([{CURRENCY_SIGNS}](?! ?\d)|%|[^\W\d]+)")
# A text has "Discount -$5" for a discount of 5.
_DEDUCTION = re.compile(
    r"(?i)\b(?:discount|coupon|promo|voucher|rebate|refund|credit|debit|deduct|deposit|withdraw|withh[eo]ld|saving"
    r"|paid|payment|gift card|fees?\b|tax|expense|loss|less\b|off\b)(?!.*balance)"
)
_NUMBER = re.compile(
    rf"(?P<minus>{MINUS}(?:[{CURRENCY_SIGNS}] |(?:{_CODE}) ?|[A-Z]{{1,2}}(?=\$))?)?"
    rf"[{CURRENCY_SIGNS}]?(?P<inner>{MINUS})?"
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
    rests = ((mention, (text[: mention.start] + text[mention.end :]).strip()) for mention in found)
    return [own for own, rest in rests if re.fullmatch(f"{_CURRENCY}|", rest) and not re.match(r"0\d", text)]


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
        # "2 100" may be two numbers.
        for digits in {match["digits"], *match["digits"].split(" ")}:
            for grouping in groupings(language):
                with suppress(InvalidOperation):
                    values.add(Decimal(with_plain_numbers(digits, grouping)))
        if unit in scales or unit in _SHORT_SCALES:
            scaled = {value * (scales.get(unit) or _SHORT_SCALES[unit]) for value in values}
            values, end = scaled | (set() if unit in scales else values), match.end()
        else:
            end = match.end("digits")
        start, stop, signs = _signed(match, end)
        readings = frozenset((value * sign,) for value in values for sign in signs)
        yield Mention(start, stop, NUMBER, readings)
    for start, end, value in spelled_numbers(text, code if code in PARSED_LANGUAGES else "en", ordinals=True):
        if text[start:end].lower() not in scales:
            yield Mention(start, end, NUMBER, frozenset([(value,)]))


_scales = cache(scale_words)


def _signed(match: re.Match[str], end: int) -> tuple[int, int, tuple[int, ...]]:
    """A number's place with all that makes it negative, and the signs that it may have."""
    text, start = match.string, match.start()
    before, after = text[max(start - 60, 0) : start], text[end : end + 12]
    opened = re.search(rf"(?:{_CURRENCY})? ?\((?:(?:{_CURRENCY}) ?)?\Z", before)
    closed = re.match(rf"(?: ?(?:{_CURRENCY}))?\)", after)
    if match["minus"] or match["inner"]:
        is_sure = not (match["minus"] and may_be_punctuation(text, start))
    elif opened and closed:
        # Accounts put a negative amount in parentheses, in the place of a value. Prose puts a price after its noun.
        is_value = re.search(
            r"(?:^|[\n:|=\t]|\s\s|\b(?:is|was|of)) ?\Z", before[: opened.end() - len(opened[0].lstrip())]
        )
        is_last = re.match(r"$|\n|\t| [ |(]", after[closed.end() :])
        is_amount = not f"{opened[0]}{text[start:end]}{closed[0]}".strip(" ()").isdigit()
        if not (is_value or is_last) or not (is_amount or (is_value and is_last)):
            return start, end, (1,)
        if is_sure := bool(is_value and is_amount):
            start, end = start - len(opened[0].lstrip()), end + closed.end()
    elif re.search(r"[.,]\d\d$", match["digits"]) and re.match(r"-(?:$|\n|\t| [ |])", after):
        is_sure, end = True, end + 1
    else:
        return start, end, (1, -1) if before.lower().endswith(("minus ", "negative ")) else (1,)
    label = before.rstrip("\n($").rpartition("\n")[2]
    return start, end, (-1,) if is_sure and not _DEDUCTION.search(label) else (-1, 1)


def units_of(text: str, start: int, end: int) -> frozenset[str]:
    """The currencies that the number in this place may be in, or "%". Empty if the text does not say."""
    if digits := re.search(r"\d(?:.*\w)?", text[start:end]):
        start, end = start + digits.start(), start + digits.end()
    beside = _UNIT_BEFORE.search(text, max(start - 6, 0), start), _UNIT_AFTER.match(text, end)
    named = [units for name in beside if name and (units := _units_named(name[1].lower()))]
    return frozenset.intersection(*named) if named else frozenset()


@lru_cache(maxsize=1024)
def _units_named(name: str) -> frozenset[str]:
    codes = (code for code in _CODE.split("|") if name in (code.lower(), f"{code[:2].lower()}$", *names_of(code)))
    # "$" is the sign of more dollars than CLDR has it for, and "C$" is any of them.
    found = frozenset(["%"] if name == "%" else codes)
    return _units_named("dollars") | found | {"MXN"} if name == "$" or (name[-1] == "$" and not found) else found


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
