"""Plain normalisation for the classic graders, in any script."""

import html
import re
import unicodedata

_ARTICLES = frozenset({"a", "an", "the"})
# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words, so each character is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002ffff"
_UNSPACED_CHARACTER = re.compile(f"([{UNSPACED}])")
# Only the accents of Latin, Greek and Cyrillic: the marks of other scripts are vowels and tell words apart.
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f\u00ad\u200b-\u200d\ufeff]")
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i", "’": "'", "‘": "'"}
)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
# Not <sup>: without it, ten squared would read as 102.
_TAG = re.compile(r"(?i)<(/?)(a|b|i|u|p|em|strong|mark|code|span|div|font|sub)(?:\s[^<>]*)?>")
_LINE_BREAK_TAG = re.compile(r"(?i)<br ?/?>")
_ENTITY = re.compile(r"&(?:[A-Za-z]{2,8}|#\d{1,7}|#[xX][\dA-Fa-f]{1,6});")


def without_markup(text: str) -> str:
    """Remove what a terminal or a web page left around the words. A lone tag, such as "<b>", is an answer."""
    closed = {name.lower() for slash, name in _TAG.findall(text) if slash}
    bare = _TAG.sub(lambda tag: "" if tag[2].lower() in closed else tag[0], _COLOUR_CODE.sub("", text))
    bare = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _LINE_BREAK_TAG.sub("\n", bare))
    return text if bare == text else bare.strip() or text


def fold(text: str) -> str:
    """Remove differences of case, accent and character width."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


def split_words(text: str) -> list[str]:
    """Split at everything but letters, digits and their marks."""
    spaced = "".join(character if unicodedata.category(character)[0] in "LMN" else " " for character in text)
    return _UNSPACED_CHARACTER.sub(r" \1 ", spaced).split()


def plain_tokens(text: str) -> list[str]:
    """Return the folded words without articles.

    Text that would leave nothing ("The The", "+-*/", an emoji) keeps what it has, so it matches only itself.
    """
    folded = fold(text)
    words = split_words(folded.replace("'", ""))
    return [word for word in words if word not in _ARTICLES] or words or folded.split()
