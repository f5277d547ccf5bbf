"""Grade the answer to a question of yes or no, true or false."""

import re

from rapcal_hf.grading.matching.reply import Question
from rapcal_hf.grading.matching.terms import terms
from rapcal_hf.grading.text import fold

_YES = "yes|true|ja|oui|si|sim|да|是的?|对|はい|네|예"
_NO = "no|false|nein|non|nao|нет|不是|不对|否|いいえ|아니요"
_ALSO_YES = (
    "^y|yeah|yep|yup|correct|^right|(?<=s )right|indeed|absolutely|certainly|definitely|of course|sure|affirmative"
    "|think so"
)
_ALSO_NO = "nope|nah|incorrect|untrue|never|not (?:at all|really)|wrong|^n"
_GOLD = re.compile(rf"\W*(?:({_YES})|{_NO})\W*")
# A verdict ends its clause, as the "no" of "no doubt" does not, or it opens the reply.
_VERDICT = re.compile(
    rf"\b(?P<before>not |isn't |don't )?(?:(?P<yes>{_YES}|{_ALSO_YES})|{_NO}|{_ALSO_NO})(?P<after> not)?"
    r"(?= *(?:[^\w\s'-]|-\s|\n|$|because\b|since\b|as\b|that\b|it\b))"
    r"|^\W*(?:(?P<opening_yes>yes|true)|no|false) (?!one|doubt|comment|answer|information|evidence)"
)
_BOTH = re.compile(r"\b(?:yes|no|true|false)\W*(?:\band\b|\bor\b|\bnor\b|/)\W*(?:yes|no|true|false)\b")
_VERB = re.compile(r"\b(?:is|are|was|were|do|does|did|can|could|will|would|has|have|had)(?:n't|'t|not)?\b")
_NOT = re.compile(r"n't\b|not\b|\bnever\b")


def gold_verdict(answer: str) -> bool | None:
    """Return what a gold answer says, if it is no more than yes or no."""
    word = _GOLD.fullmatch(fold(answer))
    return bool(word[1]) if word else None


def said_verdict(prediction: str, question: Question) -> bool | None:
    """Return whether a prediction says yes, or None if it says neither or both.

    >>> question = Question.read("Can penguins fly?")
    >>> [said_verdict(text, question) for text in ("Yes, no doubt.", "Penguins cannot fly.", "Yes and no.")]
    [True, False, None]
    """
    text = fold(prediction).replace("’", "'").strip("_")
    if _BOTH.search(text):
        return None
    verdicts = list(_VERDICT.finditer(text))
    # "Sure! The statement is false": a plain word counts for more than a polite one.
    plain = (verdict for verdict in verdicts if _GOLD.fullmatch(verdict[0]))
    if verdict := next(plain, verdicts[0] if verdicts else None):
        return bool(verdict["yes"] or verdict["opening_yes"]) != bool(verdict["before"] or verdict["after"])
    return _restated(re.split(r"[,;.!\n]", text)[0], question)


def _restated(clause: str, question: Question) -> bool | None:
    """Read "It is" or "Penguins cannot fly": the question's own words, in their order, affirmed or denied."""
    verb = _VERB.search(clause)
    if not verb or not verb.start() or "?" in clause or _NOT.search(question.text):
        return None
    asked = iter(question.terms)
    said = terms(_NOT.sub(" ", _VERB.sub(" ", clause)))
    in_order = all(any(term.forms & other.forms for other in asked) for term in said)
    return not _NOT.search(clause) if in_order else None
