"""Tell the symbols that are part of a value, as in "-5", "<5 mg" and "C++", from mere punctuation."""

import re

from rapcal_hf.grading.text import fold

CURRENCY_SIGNS = "$€£¥₹₩₪₫₱"
MINUS = r"(?<![\w)%-])[-−–]"
_BEFORE_DIGITS = rf"[{CURRENCY_SIGNS}]?(?=\.?\d)"
# One before a number reaches to its digits. A dash after a word is a sign only in a grade, such as "AB-".
_SYMBOL = re.compile(
    rf"(?:(?:[<≤≥±]|(?<![-=>])>)=? ?(?=[-−–]?{_BEFORE_DIGITS}))[{CURRENCY_SIGNS}]?|{MINUS}{_BEFORE_DIGITS}"
    r"|(?<=\w)\+\+|(?<=\d) ?%|(?:(?<=\w)\+|(?<=\b[A-Za-z])[#♯♭]|(?:(?<=\b[A-Dabo])|(?<=\bO)|(?<=[ABab][ABCb]))[-−–])"
    r"(?![\w+#-])"
)
_SAME = str.maketrans({"−": "-", "–": "-", "♯": "#", "≤": "<=", "≥": ">=", **dict.fromkeys(f" {CURRENCY_SIGNS}")})
_ADDRESS = re.compile(r"(?i)\S*(?:@|://|www\.|\.(?:com|org|net|io|edu|gov)\b)\S*")
# The words that a text may have for a symbol, before the value or after it.
_WORD_BEFORE = re.compile(r"(?i)\b(?:than|under|below|over|above|least|most|up to|minus|negative) $")
_WORD_AFTER = re.compile(r"(?i)[ -](?:plus|minus|pos|neg|sharp|flat|percent|or (?:more|less)|below)")


def may_be_punctuation(text: str, at: int) -> bool:
    """Whether a dash may be that of a range or of a list's item, or a ">" that of a tag or of a quotation."""
    before = text[max(at - 200, 0) : at]
    if text[at] == ">":
        return bool(re.search(r"<[/a-z][^<>]*\Z", before) or (before[-1:] in "\n" and text[at + 1] == " "))
    is_item = before[-1:] in "\n" and re.match(r"-\S+ [^\W\d]{2}", text[at : at + 40])
    return text[at] in "-–" and bool(is_item or re.search(r"\d \Z", before))


def with_symbols(value: str, text: str, start: int, end: int) -> tuple[int, int] | None:
    """Widen a place that has the value's letters to take in its symbols. None if they are other symbols.

    >>> [with_symbols(value, "Use C++.", 4, 5) for value in ("c++", "C#", "C")]
    [(4, 7), None, None]
    """
    said = text[start:end]
    if _ADDRESS.fullmatch(value):
        return (start, end) if _bare(value) == _bare(said) else None
    # A phone number may be grouped in any way, but "1/2" is not "12".
    if sum(map(str.isdigit, value)) <= 3 and len(re.findall(r"\d+", value)) != len(re.findall(r"\d+", said)):
        return None
    near = _SYMBOL.finditer(text, max(start - 8, 0), end + 8)
    found = [symbol for symbol in near if symbol.start() <= end and not text[symbol.end() : start].strip("-−–")]
    ours = [symbol[0].translate(_SAME) for symbol in _SYMBOL.finditer(value)]
    for kept in ([symbol for symbol in found if not may_be_punctuation(text, symbol.start())], found):
        if ours == [symbol[0].translate(_SAME) for symbol in kept]:
            return min([start, *(own.start() for own in kept)]), max([end, *(own.end() for own in kept)])
    return None


def has_word_for_symbol(text: str, start: int, end: int) -> bool:
    """Whether a place is like "under 5 mg" or "A positive"."""
    return bool(_WORD_BEFORE.search(text, max(start - 12, 0), start) or _WORD_AFTER.match(text, end))


def _bare(address: str) -> str:
    return re.sub(r"^[\W_]+|[\W_]+$|\s", "", fold(address))
