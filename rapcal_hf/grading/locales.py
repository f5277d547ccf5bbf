"""What CLDR says of a language's numbers. Babel is imported only when a row is not English."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from babel import Locale


@cache
def _locale(code: str) -> "Locale | None":
    from babel import Locale, localedata

    return Locale.parse(code) if code and localedata.exists(code) else None


def separators(code: str) -> tuple[str, str] | None:
    """The mark between groups of thousands and the decimal mark, or None if CLDR lacks the language.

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


def percent_words(code: str) -> set[str]:
    """The ways to write out the per cent sign after a number.

    >>> percent_words("fr")
    {'pour cent'}
    """
    if (locale := _locale(code)) is None:
        return set()
    from babel.units import format_unit

    written = (format_unit(number, "concentr-percent", locale=locale) for number in (1, 2, 5))
    return {" ".join(text[1:].split()) for text in written if text[0].isdigit() and "%" not in text} - {""}
