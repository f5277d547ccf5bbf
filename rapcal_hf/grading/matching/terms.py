"""Turn text into terms: words and numbers in the one form under which they are compared."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from rapcal_hf.grading.matching.lexicon import FILLER, ROMAN_NUMERALS, SAME_PHRASE, SAME_WORD
from rapcal_hf.grading.matching.numbers import read_number, spell_dates
from rapcal_hf.grading.text import fold, split_words

_DOTTED_INITIALS = re.compile(r"\b(?:[A-Za-z]\.){2,6}(?:[A-Za-z]\b)?|\b[A-Z]\.[A-Z]\b")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[’‘`]", "'"),
        (r"&", " and "),
        (r"\[\d{1,3}\]", " "),  # a citation mark
        (r"\bUS\b", "USA"),
        (r"(?i)\b(United States) of America\b", r"\1"),
        (r"(?i)\bper cent\b|%", " percent "),
        (r"(?i)(?:°|\bdegrees?) ?(?:C|Celsius|Centigrade)\b", " celsius"),
        (r"(?i)(?:°|\bdegrees?) ?(?:F|Fahrenheit)\b", " fahrenheit"),
        (r"(?i)\bc(?:a)?\. ?(?=\d)", ""),
        (r"(?i)'s\b(?<!\d's)", ""),
        (r"'", ""),
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),
        (r"(?<![\w.])\.(?=\d)", "0."),
        (r"(?i)(?<=\d)(?:st|nd|rd|th)\b", ""),
        (r"(?i)−|\b(?:minus|negative) (?=\d)", "-"),
        (r"\b(\d\d)(\d\d)[-–](\d\d)\b", r"\1\2 \1\3"),  # 1939-45
        (r"(?<=[a-z]{3})(?=[A-Z][a-z]|\d)|(?<=\b[a-z]{2})(?=\d{3})", " "),  # words that were run together
    )
]
# A number with its sign, decimals, fraction or decade's "s"; C++ and C#; punctuation; any other word.
_PIECE = re.compile(
    r"(?P<number>(?:(?<![^\s(])-)?\d+(?:[./⁄]\d+)*(?:s\b)?)"
    r"|(?P<word>[A-Za-z](?:\+\+|#)|[A-Za-z][A-Za-z\d]*(?![^\W\d]))"
    r"|(?P<stop>[,;:.!?()\n])"
    r"|(?:[^\W\d]|[^\s\w\x00-\x7f])+"
)
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=...)our(?=s?$)", "or"),
        (r"(?<=.[tb])re(?=s?$)", "er"),
        (r"(?<=...[iy])s(?=(?:e|ed|ing|ation|ations)$)", "z"),
        (r"^haem", "hem"),
        (r"^sulph", "sulf"),
    )
]
# (ending, its replacement): two words are the same if such changes bring them to one form.
_ENDINGS = (
    *(("s", ""), ("es", ""), ("ies", "y"), ("es", "is"), ("ae", "a"), ("i", "us"), ("a", "um"), ("a", "on")),
    *(("ing", ""), ("ing", "e"), ("ed", ""), ("ed", "e"), ("ly", ""), ("al", ""), ("ic", ""), ("ic", "y")),
    *(("ion", ""), ("ion", "e"), ("ation", ""), ("ity", ""), ("ity", "e"), ("ational", "y")),
    *(("an", "a"), ("ian", ""), ("ian", "y"), ("ese", ""), ("any", "an"), ("ism", "ist"), ("ic", "e")),
    *(("ing", "er"), ("ancy", "ant"), ("ous", "y"), ("ural", "ure"), ("ation", "e")),
)
_DIFFERENT_FROM_THEIR_STEM = frozenset(
    {"solution", "organic", "radiation", "mineral", "news", "mars", "physics", "roman", "species"}
)


class Term(NamedTuple):
    """A word or number. `starts_clause` says that punctuation, or nothing, comes before it."""

    text: str
    forms: frozenset[str]
    capital: bool
    starts_clause: bool
    follows_and: bool

    @property
    def is_number(self) -> bool:
        """Whether it is a number, a decade or a fraction."""
        return self.text.lstrip("-")[:1].isdigit()


@lru_cache(maxsize=65536)
def _forms(word: str) -> frozenset[str]:
    if word in ROMAN_NUMERALS:
        return frozenset({word, str(ROMAN_NUMERALS[word])})
    if not word.isalpha() or word in _DIFFERENT_FROM_THEIR_STEM:
        return frozenset({word})
    for pattern, replacement in _SPELLINGS:
        word = pattern.sub(replacement, word)
    forms = {word}
    for ending, replacement in _ENDINGS:
        if word.endswith(ending) and len(word) - len(ending) >= (3 if ending.endswith("s") else 4):
            forms.add(word.removesuffix(ending) + replacement)
    return frozenset(forms)


def _raw_words(text: str) -> list[tuple[str, bool, bool]]:
    """Return each folded word, whether it had a capital, and whether it starts a clause."""
    text = spell_dates(unicodedata.normalize("NFKC", text))
    text = _DOTTED_INITIALS.sub(lambda match: match[0].replace(".", "") + " ", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    words, starts_clause = [], True
    for piece in _PIECE.finditer(text):
        if piece["stop"]:
            starts_clause = True
            continue
        folded = fold(piece[0]).replace("⁄", "/")
        for word in [folded] if piece.lastgroup else split_words(folded):
            for part in SAME_PHRASE.get(word, SAME_WORD.get(word, word)).split():
                words.append((part, piece[0][0].isupper(), starts_clause))
                starts_clause = False
    return words


def terms(text: str) -> tuple[Term, ...]:
    """Return the terms of `text` in order, without filler."""
    raw = _raw_words(text)
    # "twenty, one" is two numbers, so a number is read within its clause.
    clauses: list[list[tuple[str, bool, bool]]] = []
    for item in raw:
        if item[2]:
            clauses.append([])
        clauses[-1].append(item)
    found: list[Term] = []
    for clause in clauses:
        words, index, first = [item[0] for item in clause], 0, len(found)
        while index < len(words):
            word, capital, _ = clause[index]
            unit_of_time = word == "second" and len(found) > first and found[-1].is_number
            number = None if unit_of_time else read_number(words, index)
            # The letter of "vitamin A" is no article.
            letter = word == "a" and (index == len(words) - 1 or (capital and index > 0))
            follows_and = "and" in words[max(index - 1, 0) : index]
            if number:
                forms = frozenset({number[0], word} if word == "second" else {number[0]})
                found.append(Term(number[0], forms, False, len(found) == first, follows_and))
            elif word not in FILLER or letter:
                found.append(Term(word, _forms(word), capital, len(found) == first, follows_and))
            index = number[1] if number else index + 1
    return tuple(found)
