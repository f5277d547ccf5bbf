"""One spelling for a number in digits, so that every grader compares it by value."""

import re
import unicodedata
from decimal import Decimal

from rapcal_hf.grading.rewriting import Rewrites, rewrite

# A hyphen is a sign unless it joins two things, as in "F-16" and "1914 -1918".
SIGN = r"(?<![^\W_])(?<![)%+-])(?<!\d )-"
_START, _END = r"(?<![\d.,])", r"(?![.,]?\d)"
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")


def _ungrouped(number: re.Match[str]) -> str:
    return re.sub(r"\D", "", number[1]) + (f".{number[2]}" if number[2] else "")


def _without_exponent(number: re.Match[str]) -> str:
    return f"{Decimal(f'{number[1] or 1}e{number[2]}'):f}"


_REWRITES: Rewrites = [
    (r"[^\D0-9]", lambda digit: str(int(digit[0]))),
    (r"\b(1[1-9]\d\d|20\d\d)[⁰¹²³⁴-⁹]+", r"\1"),  # A footnote on a year.
    (r"(?:(?<=[\d)])[⁻⁺]?|⁻)[⁰¹²³⁴-⁹]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS)),
    (r"[¼-¾⅐-⅞]", lambda fraction: " " + unicodedata.normalize("NFKC", fraction[0])),
    (r"⁄", "/"),
    (r"[−－]|(?<![^\s(=$])(?<!\d )–(?=\d)", "-"),
    (r"-([$€£¥₹])(?=\d)", r"\1-"),
    # Groups of thousands: 1,234.5 and 12,34,567; 1 234,5 and 1'234; 1.234,5 and 1.234.567.
    (rf"{_START}([1-9]\d{{0,2}}(?:,\d\d)*(?:,\d{{3}})+)(?:\.(\d+))?(?!\d)", _ungrouped),
    (rf"{_START}([1-9]\d{{0,2}}(?:[ '’\xa0\u2009\u202f]\d{{3}})+)(?:[.,](\d+))?(?!\d)", _ungrouped),
    (rf"{_START}([1-9]\d{{0,2}}(?=\.\d{{3}}[.,]\d)(?:\.\d{{3}})+)(?:,(\d+))?{_END}", _ungrouped),
    (rf"{_START}(?<![(\[])(\d+),(\d\d?|(?<=\b0,)\d+){_END}", r"\1.\2"),
    (r"(?<![\w.])\.(?=\d)", "0."),
    (rf"{_START}\b(\d+(?:\.\d+)?)[eE]([-+]?\d\d?)\b", _without_exponent),
    (rf"{_START}(?:(\d+(?:\.\d+)?) ?[x×*·] ?)?10 ?(?:\^|\*\*) ?[({{]?([-+]?\d\d?)(?!\d)[)}}]?", _without_exponent),
    (rf"{_START}\d+\.\d*0{_END}(?! ?[ap]\.?m\b)", lambda number: number[0].rstrip("0").rstrip(".")),
]
_NUMERIC = re.compile(r"[\d¼-¾⅐-⅞−²³⁴-⁹⁻]")


def plain_numerals(text: str) -> str:
    """Write each number in ASCII digits, with a decimal point and without groups, exponent or trailing zeros.

    >>> plain_numerals("1945.0; -1,200; 2,5; 5e-05; 3 x 10⁸")
    '1945; -1200; 2.5; 0.00005; 300000000'
    """
    return rewrite(text, _REWRITES) if _NUMERIC.search(text) else text
