"""Turn each sentence of a reply into a claim that can be read alone. Saved heads depend on these rules."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rapcal_hf.grading.refusals import is_refusal, makes_no_claim
from rapcal_hf.grading.sentences import sentence_bounds

_MARKER = re.compile(r"(?i)\s*(?:(?:[-*+•>]|#{1,6}|\d{1,3}[.)]|[a-z]\)|step \d+[:.])\s+)+")
_SOURCE = (
    r"(?:(?:the|this|these|given|provided|above|retrieved|information|in|from) ){0,6}"
    r"(?:passage|context|text|document|article|source|search result|structured data)s?"
    r"(?: \d+(?:(?:, and|,| and|&) (?:passage )?\d+){0,5})?(?: provided| given)?"
)
# Emphasis, and what says where a fact is from. The passages do not say that of themselves.
_NOT_CLAIMED = re.compile(
    rf"(?i)\*\*|`|\[\d+(?:, ?\d+){{0,9}}\]|\((?:see |source: )?{_SOURCE}\)"
    rf"|\b(?:based (?:solely )?on|according to|as (?:\w+ )?in) {_SOURCE}\b[,:]?"
    rf"|\b{_SOURCE} (?:also )?(?:state|mention|say|note|report|explain|suggest|indicate)s? that\b"
)
_CONNECTIVE = re.compile(
    r"(?i)(?:(?:additionally|also|however|therefore|furthermore|moreover|overall|finally|in addition|in summary"
    r"|unfortunately|sure|sorry|good news)[,:!] )+"
)
_YES_OR_NO = re.compile(
    r"(?i)(?:(?P<yes>yes|yep|absolutely)|no|nope|(?:unfortunately|sadly|absolutely|i(?:['’]m| am) afraid) not)"
    r"(?:[,.!:;]|\s[-–—]|—|\Z)\s*"
)
# What is left of "No, we don't." only repeats the no.
_ECHO = re.compile(
    r"(?i)(?:i|you|he|she|it|we|they|there) (?:is|are|was|were|do|does|did|has|have|can|will|wo|may)"
    r"(?:n?['’]t| ?not)?\W*"
)
_ANNOUNCES = re.compile(
    r"(?i)(?:sure|certainly|of course)\W*|(?:here\b|.*\b(?:follow\w*|steps|summary)\b).*:|[^\W\d]+:"
)
_SMALL_TALK = re.compile(
    r"(?i)(?:(?:hi|hello|hey|dear),?(?: \w+\.?){1,2}"
    r"|(?:i hope|(?:i(?:'m| am) )?(?:so )?sorry (?:you\S*|to hear|about|for)"
    r"|thanks|thank you|have an? (?:great|good|nice|lovely|safe)|enjoy your|i understand)\b[^,;:\d]{0,60})[.,!]"
)
_OFFERS_MORE = re.compile(r"(?i)\bfeel free to (?!ask|reach|contact|let|get in)|\d")
_PRONOUN = re.compile(r"(?:It|They|He|She)\b(?! is \w+ (?:to|that)\b)")
_POINTS_BACK = re.compile(r"(?i)\b(?:it|they|them|that|there|those|then)\b")
_SUBJECT = re.compile(r"((?:[\w'’-]+ ){1,6}?)(?:is|are|was|were|has|have|had|can|will|must|may|does|costs?)\b")
# With fewer words, a sentence is an answer to its question or an item under its lead-in, and no statement.
_STATEMENT_WORDS = 5
_LONGEST_QUESTION, _LONGEST_ITEM = 200, 60


class Claim(NamedTuple):
    """What one sentence asserts.

    Attributes:
        said: Its own words, without markup or citations. Empty for a greeting, a refusal or a lead-in.
        before: The question or lead-in that the encoder must read first.
        hint: The text around it, which helps to find its evidence.
        assent: Whether it answers `question` with yes or with no, or None.
    """

    said: str
    before: str = ""
    hint: str = ""
    assent: bool | None = None
    question: str = ""


def claims_of(sentences: Sequence[str], question: str = "") -> list[Claim]:
    """A claim for each sentence of a reply.

    >>> sentences = ["Hello!", "According to passage 2, the ferry is free [1].", "It leaves from the old pier."]
    >>> [claim.said for claim in claims_of(sentences)]
    ['', 'the ferry is free.', 'the ferry leaves from the old pier.']
    >>> claims_of(["At nine."], "Hi. When does it leave?")[0].before
    'When does it leave?'
    """
    asked, claims, previous, lead_in = _last_question(question), [], "", ""
    for sentence in sentences:
        marker = _MARKER.match(sentence)
        text = " ".join(_NOT_CLAIMED.sub("", sentence[marker.end() if marker else 0 :]).split())
        text = re.sub(r",? (?=[.,](?: |\Z))", "", _CONNECTIVE.sub("", text, 1) if _CONNECTIVE.match(text) else text)
        assent = None
        if asked.endswith("?") and not previous and (word := _YES_OR_NO.match(text)):
            assent, text = bool(word["yes"]), text[word.end() :]
        said = text if _is_claim(text) and (assent is None or not _ECHO.fullmatch(text)) else ""
        is_fragment, before = len(said.split()) < _STATEMENT_WORDS, ""
        if marker and lead_in and (is_fragment or (len(said) <= _LONGEST_ITEM and not said.endswith("."))):
            before = lead_in
        elif not previous and (is_fragment or _leans_on_question(said)):
            before = asked if asked.endswith("?") or (is_fragment and len(sentences) == 1) else ""
        elif _PRONOUN.match(said) and (subject := _SUBJECT.match(previous)):
            said = _PRONOUN.sub(subject[1].strip(), said, 1)
        hint = f"{asked} {lead_in if marker else previous}"
        claims.append(Claim(said, before if said else "", hint, assent, asked))
        if text.endswith(":"):
            lead_in = said if len(said) <= _LONGEST_QUESTION else ""
        previous = said or previous
    return claims


def _leans_on_question(said: str) -> bool:
    return bool(_PRONOUN.match(said) or (len(said) <= _LONGEST_ITEM and _POINTS_BACK.search(said)))


def _is_claim(text: str) -> bool:
    if not any(map(str.isalnum, text)) or _ANNOUNCES.fullmatch(text) or is_refusal(text):
        return False
    # "Feel free to take 1,200 mg" begins as a courtesy does.
    return not (makes_no_claim(text) or _SMALL_TALK.fullmatch(text)) or bool(_OFFERS_MORE.search(text))


def _last_question(text: str) -> str:
    """A user's turn may hold a greeting or a whole pasted passage besides."""
    sentences = [" ".join(text[start:end].split()) for start, end in sentence_bounds(text)]
    last = next((one for one in reversed(sentences) if one.endswith(("?", "？"))), "".join(sentences[-1:]))
    return last[-_LONGEST_QUESTION:]
