"""Numbers whose value depends on the language: "1.000" is a thousand in German, and one in English."""

import re
from collections.abc import Collection

from rapcal_hf.grading.language import ENGLISH, PERHAPS_ENGLISH, Language
from rapcal_hf.grading.number_words import separators
from rapcal_hf.grading.numerals import plain_numerals

# Of "." and ",", those that are taken to group thousands where they might also be decimal separators.
Grouping = str

_NUMBER = re.compile(
    r"(?<![\d.,])(?:[1-9]\d{0,2}(?:[ '’\xa0\u2009\u202f]\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d+)+)(?![.,]?\d)"
)
_AMBIGUOUS = re.compile(r"([1-9]\d{0,2})([.,])(\d{3})")
# Arabic, full-width and LaTeX separators. A full-width comma between ASCII digits is punctuation.
_OTHER_SEPARATOR = re.compile(r"(?<=\d)(?:[٬．]|\{[.,]\}|\\,)(?=\d)|(?<=[０-９])，(?=[０-９]{3})")
_PLAIN_SEPARATORS = {"٬": "'", "．": ".", "，": ",", "{.}": ".", "{,}": ",", "\\,": " "}
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_POINT = re.compile(r"(?<=\d)٫(?=\d)")


def groupings(language: Language) -> list[Grouping]:
    """Each way in which a writer of the language may mean "1.000" and "1,000", the likeliest first.

    >>> groupings(Language("de")), groupings(Language("zh")), groupings(Language("fr"))
    (['.'], [','], ['.', ''])
    """
    if language.is_english:
        return {ENGLISH: [","], PERHAPS_ENGLISH: [",", ".,"]}[language]
    if (found := separators(language.code)) is None:
        return [",", "."]
    group, decimal = found
    if decimal == ".":
        return [","]
    if group != ".":
        return [".", ""]  # It groups with spaces, so a point is another language's.
    # Latin America has a locale of its own, with the separators the other way round.
    return [".", ".,"] if separators(f"{language.code}_419") else ["."]


def ambiguous_numbers(text: str) -> set[str]:
    """The numbers that have one separator before three digits, and so two values.

    >>> ambiguous_numbers("1.000, 0.125, 1.000,5 and 1 234,567")
    {'1.000'}
    """
    return set(filter(_AMBIGUOUS.fullmatch, _NUMBER.findall(_with_plain_separators(text))))


def with_plain_numbers(text: str, grouping: Grouping, reversed_for: Collection[str] = ()) -> str:
    """Write each number without groups and with a decimal point. Those in `reversed_for` get their other value.

    >>> with_plain_numbers("1.000 oder 1,125 oder 3,14159 oder 1 000,5", ".")
    '1000 oder 1.125 oder 3.14159 oder 1000.5'
    """

    def plain(number: re.Match[str]) -> str:
        if parts := _AMBIGUOUS.fullmatch(number[0]):
            is_group = (parts[2] in grouping) != (number[0] in reversed_for)
            if is_group or not is_pair(number):
                return parts[1] + ("" if is_group else ".") + parts[3]
        if is_pair(number) or re.fullmatch(r"\d+\.\d+", number[0]):
            return number[0]
        return number[0].replace(",", ".") if re.fullmatch(r"\d+,\d+", number[0]) else plain_numerals(number[0])

    def is_pair(number: re.Match[str]) -> bool:
        before, after = number.string[: number.start()], number.string[number.end() :]
        return "," in number[0] and before.endswith(("(", "[", "\\{")) and after.startswith((")", "]", "\\}"))

    return _POINT.sub(".", _NUMBER.sub(plain, _with_plain_separators(text)))


def _with_plain_separators(text: str) -> str:
    text = _OTHER_SEPARATOR.sub(lambda found: _PLAIN_SEPARATORS[found[0]], text)
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
