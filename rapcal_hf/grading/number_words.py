"""Convert number words to digits in languages other than English.

text2num parses seven languages. CLDR's rules can only spell a number, so in the others it is assembled from the
spellings of its parts. These libraries and Babel are imported only when a row is not English.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from rapcal_hf.grading.text import UNSPACED

if TYPE_CHECKING:
    from babel import Locale
    from unicode_rbnf import RbnfEngine

PARSED_LANGUAGES = ("da", "de", "es", "fr", "it", "nl", "pt")
_PARTS = (*range(101), *range(200, 1001, 100))
_DIGITS = r"(?<![\d.,])\d{1,15}(?:\.\d{1,15})?"
# A letter of a script that puts spaces between words. The vowel signs of India's are no `\w`.
_LETTER = rf"(?:[^\W\d{UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])"
_TOKEN = re.compile(r"[^\W\d]+(?:-[^\W\d]+)*|\S")
_WORD_FOLLOWS = re.compile(r" ?[^\W\d]")


class _Words(NamedTuple):
    parts: dict[str, int]
    scales: dict[str, int]
    ones: set[str]
    piece: re.Pattern[str]
    run: re.Pattern[str]
    percent: re.Pattern[str]
    minus: re.Pattern[str]


class _Token(NamedTuple):
    """The token interface of text2num."""

    match: re.Match[str]

    def text(self) -> str:
        return self.match[0].encode(errors="replace").decode()  # It panics at half a character.

    def nt_separated(self, previous: object) -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


@cache
def _locale(code: str) -> "Locale | None":
    from babel import Locale, localedata

    return Locale.parse(code) if code and localedata.exists(code) else None


def separators(code: str) -> tuple[str, str] | None:
    """The thousands separator and the decimal separator, or None if CLDR lacks the language.

    >>> separators("de"), separators("es_419")
    (('.', ','), (',', '.'))
    """
    if (locale := _locale(code)) is None:
        return None
    symbols = locale.number_symbols["latn"]
    return symbols["group"], symbols["decimal"]


def scale_words(code: str) -> dict[str, int]:
    """Each form of the words for a thousand, a million and so on, in lower case.

    >>> scale_words("de")["milliarden"], scale_words("zh")["万"]
    (1000000000, 10000)
    """
    locale = _locale(code)
    formats = locale.compact_decimal_formats if locale else {}
    return {
        parts[1].lower(): int(size)
        # A shorter abbreviation than "Mio" may be a unit.
        for length, fewest in [("short", 3), ("long", 1)]
        for patterns in formats.get(length, {}).values()
        for size, pattern in patterns.items()
        if (parts := re.fullmatch(r"0\s*([^\s\d'][^\d']*)(?:'\.')?", pattern.pattern)) and len(parts[1]) >= fewest
    }


def _percent_words(code: str) -> set[str]:
    """The ways to write out the percent sign after a number.

    >>> _percent_words("fr")
    {'pour cent'}
    """
    if (locale := _locale(code)) is None:
        return set()
    from babel.units import format_unit

    written = (format_unit(number, "concentr-percent", locale=locale) for number in (1, 2, 5))
    return {" ".join(text[1:].split()) for text in written if text[0].isdigit() and "%" not in text} - {""}


def has_number_words(code: str) -> bool:
    """Whether the libraries know the language's words for numbers."""
    return _speller(code) is not None


def in_digits(text: str, code: str) -> str:
    """Convert number words to digits, in a text whose digits are plain. A "one" before a word may be an article.

    >>> in_digits("Eine Spinne hat acht Beine, und 2.5 Millionen Arten", "de"), in_digits("сто пять тысяч", "ru")
    ('Eine Spinne hat 8 Beine, und 2500000 Arten', '105000')
    """
    if not has_number_words(code):
        return text
    words, text = _words(code), unicodedata.normalize("NFC", text)
    text = words.percent.sub("%", text)
    text = words.run.sub(lambda run: _replacement(_value(run[0], words), text, run.start(), run.end(), words), text)
    if code in PARSED_LANGUAGES:
        text = _parsed(text, code)
    return words.minus.sub("-", text)


def has_unread_scale(text: str, code: str) -> bool:
    """Whether `in_digits` has left a word for a million or more in a text because it found no multiplier."""
    scales = _words(code).scales if has_number_words(code) else {}
    return any(scales.get(word, 0) >= 10**6 for word in _TOKEN.findall(text.lower()))


def spellings(value: Decimal, code: str) -> set[str]:
    """A number as the language spells it, in each gender and case, in lower case.

    >>> "три" in spellings(Decimal(3), "ru"), spellings(Decimal("3.14"), "zh")
    (True, {'三点一四'})
    """
    from unicode_rbnf.engine import RbnfError

    if (speller := _speller(code)) is not None and abs(value) < 10**15:
        with suppress(RbnfError):
            spelled = speller.format_number(int(value) if value == int(value) else value).text_by_ruleset
            # The numerals of cheques and calendars are ordinary words too.
            texts = (text for rules, text in spelled.items() if not rules.endswith(("financial", "days")))
            return {unicodedata.normalize("NFC", text).lower() for text in texts if not re.search(r"\d", text)} - {""}
    return set()


@cache
def _speller(code: str) -> "RbnfEngine | None":
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(code) if code in RbnfEngine.get_supported_languages() else None


@cache
def _words(code: str) -> _Words:
    scales, parts, ones = scale_words(code), {}, spellings(Decimal(1), code)
    if code not in PARSED_LANGUAGES:
        parts = {text: number for number in _PARTS for text in spellings(Decimal(number), code)}
        for size in (100, 1000):
            stems = (text.removeprefix(one).strip() for text in spellings(Decimal(size), code) for one in ones)
            scales = {min(stems, key=lambda text: (len(text), text), default=""): size, **scales}
    scale = _any_of(scales)
    piece = rf"{_DIGITS} ?{scale}" + (f"|{_any_of({*parts, *scales})}" if parts else "")
    pieces = rf"(?:{piece})(?:[ -]?(?:{piece})){{0,11}}(?:(?<=[{UNSPACED}])\d{{1,4}}(?!\d))?"
    # Korean joins the unit to a number's scale.
    run = rf"(?<!{_LETTER})(?:(?=\d[\d.]*[가-힣]){pieces}|{pieces}(?!{_LETTER}))"
    minus = {text.removesuffix(one).strip() for text in spellings(Decimal(-1), code) for one in ones}
    return _Words(
        parts,
        scales,
        ones,
        piece=re.compile(rf"{_any_of({*parts, *scales})}|\d+(?:\.\d+)?"),
        run=re.compile(run, re.IGNORECASE),
        percent=re.compile(rf"(?i)(?<!{_LETTER}){_any_of(_percent_words(code))}(?!{_LETTER})"),
        minus=re.compile(rf"(?i)(?<!{_LETTER})(?<!\d ){_any_of(minus)} ?(?=\d)"),
    )


def _any_of(texts: Iterable[str]) -> str:
    longest_first = sorted(filter(None, texts), key=lambda text: (-len(text), text))
    return f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"


def _value(run: str, words: _Words) -> Decimal | None:
    """A scale multiplies the smaller parts before it, and other parts add up. None if they do not fit together."""
    found: list[Decimal] = []
    is_digits = False
    for piece in words.piece.findall(run.lower()):
        if scale := words.scales.get(piece):
            if not found and piece not in words.parts and re.match(f"[{UNSPACED}]", piece):
                return None  # As the 京 of 東京.
            smaller = found if len(found) == 1 and is_digits else [part for part in found if part < scale]
            found = [*found[: len(found) - len(smaller)], (sum(smaller, Decimal()) if smaller else Decimal(1)) * scale]
            is_digits = False
            continue
        part, is_digits = Decimal(words.parts.get(piece, piece)), piece not in words.parts
        if found and (not found[-1] or found[-1] % 10 ** len(str(int(part)))):
            return None
        found += [part] if part or not found else []
    return sum(found, Decimal()) if found else None


def _replacement(value: Decimal | None, text: str, start: int, end: int, words: _Words) -> str:
    """What replaces a part of the text. An article stays, and so does the million of "half a million"."""
    written, before = text[start:end], text[max(start - 30, 0) : start].lower().split()[-1:]
    is_multiplied = words.scales.get(written.lower(), 0) >= 10**6 and not words.ones.issuperset(before)
    if value is None or is_multiplied or (value == 1 and _WORD_FOLLOWS.match(text, end)):
        return written
    return f"{value.normalize():f}"


def _parsed(text: str, code: str) -> str:
    # The "segundos" of "ocho segundos" is no ordinal.
    for start, end, value in reversed(list(spelled_numbers(text, code, ordinals=" " not in text))):
        text = text[:start] + _replacement(value, text, start, end, _words(code)) + text[end:]
    return text


def spelled_numbers(text: str, code: str, *, ordinals: bool) -> Iterator[tuple[int, int, Decimal]]:
    """The start, end and value of each number in words, in English or one of `PARSED_LANGUAGES`."""
    from text_to_num import find_numbers

    tokens = list(map(_Token, _TOKEN.finditer(text)))
    for number in find_numbers(tokens, code, 0):
        if ordinals or not number.is_ordinal:
            yield tokens[number.start].match.start(), tokens[number.end - 1].match.end(), Decimal(str(number.value))
