"""The language of a question and its reply.

CLD2 and py3langid are both unreliable on a few words, so a language other than English needs py3langid's support.
py3langid takes over half a second to load, and is not loaded for plain English.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import pycld2

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_ENOUGH_CHARACTERS = 600
_CODES = {
    **{"iw": "he", "jw": "jv", "tl": "fil", "zh-Hant": "zh", "un": ""},  # As CLDR has them.
    # A short text does not tell these from their neighbours. The last is Pig Latin.
    **{"wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar", "nn": "no", "sco": "en", "zzp": "en"},
}


class Language(NamedTuple):
    """An ISO 639 code, which is empty if the language cannot be told, and whether it is more than a default."""

    code: str
    is_sure: bool = True

    @property
    def is_english(self) -> bool:
        return self.code == "en"


ENGLISH, PERHAPS_ENGLISH, UNKNOWN = Language("en"), Language("en", is_sure=False), Language("", is_sure=False)


@lru_cache(maxsize=1024)
def language_of(*texts: str) -> Language:
    """The language of some texts together.

    >>> language_of("Wie viel?", "1.000").code, language_of("How much?").code, language_of("2 * 500", "1.000").code
    ('de', 'en', '')
    """
    words = _words(texts)
    language = _language_of(" ".join(words))
    # An English question about São José dos Campos is mostly Portuguese.
    others = [word for word in words if not word[0].isupper()]
    if language.code not in ("", "en") and 0 < len(others) < len(words) - 1:
        is_english = _language_of(" ".join(others)).is_english
        if is_english or _language_of(" ".join([*words[:1], *others])).code != language.code:
            return UNKNOWN
    return language


def evident_language(*texts: str) -> str:
    """The code of `language_of`, but empty where it rests on a guess from a few words."""
    code = language_of(*texts).code
    return code if code == _cld2_code(" ".join(_words(texts))) else ""


def _words(texts: Sequence[str]) -> list[str]:
    words = " ".join(text[:_ENOUGH_CHARACTERS] for text in texts).split()
    return [word for word in words if word.isprintable() and any(map(str.isalpha, word))]  # CLD2 rejects the others.


def _language_of(text: str) -> Language:
    if _cld2_code(text) == "en":
        return ENGLISH
    if not (guess := _cld2_code(text, bestEffort=True)):
        return UNKNOWN
    # With nothing to go by, CLD2 says English, or whatever it is hinted.
    if guess == "en" and _cld2_code(text, bestEffort=True, hintLanguage="de") == "en" and text.isascii():
        return ENGLISH
    if guess == "en" and text.isascii() and " " not in text:
        return PERHAPS_ENGLISH if len(text) > 3 else UNKNOWN
    ranked = [(_CODES.get(code, code), probability) for code, probability in _langid().rank(text)[:3]]
    best, probability = ranked[0]
    if best == "en":
        return ENGLISH if guess == "en" or probability >= 0.5 else PERHAPS_ENGLISH
    if probability >= 0.5 and best != "zxx" and guess != _cld2_code(text):
        return Language(best)
    if guess == "en":
        return PERHAPS_ENGLISH
    if guess in dict(ranked):
        return Language(guess)
    return Language(best) if probability >= 0.5 and best != "zxx" else UNKNOWN


def _cld2_code(text: str, **options: object) -> str:
    code = pycld2.detect(text, isPlainText=True, **options)[2][0][1]
    return _CODES.get(code, code)


@cache
def _langid() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
