"""Plain normalisation for the classic graders, in any script."""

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
