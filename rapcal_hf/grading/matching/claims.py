"""Find what a prediction claims: the answer that it states, less what it doubts, rejects or takes back."""

import re

from rapcal_hf.grading.matching.lexicon import NEGATIONS
from rapcal_hf.grading.matching.reply import Question
from rapcal_hf.grading.matching.terms import terms

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_CLAUSE_END = re.compile(r"(?<=[,;.!?])(?!\d)|(?<=[\n。，；])|(?=\bbut\b)")

_MARKED = re.compile(
    r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|(?:^|\s)#### *([^\n]+)\s*\Z|<answer>([^<]*)</answer>"
    r"|(?i:\bfinal answer(?: is\b|\**:))[\s:*]*([^\n]+)"
)
_NAMED = re.compile(
    r"(?i)\b(?:answer|(?:correct|right|best) (?:option|choice))(?: is\b| would be\b|\**:)[\s:*]*([^\n]+)"
)
_NEXT_QUESTION = re.compile(r"\n\s*(?:Question|Q):")
_CALCULATION = re.compile(r"\d\)? ?[-+*/x×÷] ?[($]?\d[^=\n]{0,60}=")
_CONCLUSION = re.compile(r"(?i)=|\b(?:so|therefore|thus|hence|total of|leaving|which (?:is|makes|gives|leaves))\b")

# Each of these takes away the rest of its clause.
_DOUBT = re.compile(
    r"(?i)\b(?:I (?:really )?(?:do not|don['’]?t|cannot|can['’]?t|could not|couldn['’]?t) "
    r"(?:know|think|believe|recall|remember|say|tell|answer|be sure|be certain|confirm|determine|help)"
    r"|(?:not (?:sure|certain)|unsure|unclear)(?= if| whether| it|\W*$)|I(?:['’]m| am) (?:unable|not able) to"
    r"|no (?:idea|clue|way (?:to|of) (?:tell|know|say))|(?:no one|nobody) knows)"
)
_CONTRAST = re.compile(
    r"(?i)\b(?:rather than|instead of|as opposed to|nicht|n['’]est pas|no es|não é|non è|не|ليس\w*)\b|不是"
)
# This takes away its clause up to there.
_REJECTION = re.compile(
    r"(?i)\b(?:is|are|was|would be)(?: (?:wrong|incorrect|a mistake)|(?: not|n['’]t) (?:right|correct|the answer))\b"
    r"|(?:では|じゃ)(?:なく|ない|ありません)|아니라|아닙니다|아니다|아니에요|नहीं"
)
_DENIAL = re.compile(r"\b(?:is|are|was|were)(?: not|n['’]t)\b")
_HEARSAY = re.compile(
    r"(?i)\b(?:many|some|most|you might)(?: people)? (?:think|believe|say|assume)\b[^.;]{0,80}?\bbut\b"
)
_CORRECTION = re.compile(
    r"(?i)(?:\? *no[,.!]|[.,;!?…—] *(?:no,? )?(?:wait[,.!:]|I meant?\b|correction:|scratch that|(?:actually|no),? it(?:['’]s| is)\b))"
)
_MAYBE = re.compile(r"(?i)\b(?:maybe|perhaps|possibly|(?:it )?(?:might|could|may) (?:also )?be)\b")


def marked_answer(text: str) -> str | None:
    r"""Return the last result that is marked as one: in a box or a tag, or after "####" or "Final answer".

    >>> marked_answer(r"6 * 9 = \boxed{54}"), marked_answer("6 * 9 = 54\n#### 54"), marked_answer("54")
    ('54', '54', None)
    """
    marks = _MARKED.findall(text)
    return "".join(marks[-1]).strip() or None if marks else None


def stated_answer(text: str) -> str:
    """Return what follows the last "the answer is", or else all of `text`.

    >>> stated_answer("A is a gas, so the answer is B.")
    'B.'
    """
    text = _NEXT_QUESTION.split(text)[0]
    named = [found for sentence in _SENTENCE_END.split(text) for found in _NAMED.findall(sentence)]
    return named[-1] if named else text


def result_of(text: str, question: Question) -> str:
    """Return the part of a worked solution that gives its result. Other text comes back whole.

    >>> result_of("Half of 48 is 24. 48 + 24 = 72 clips. Easy!", Question.read("How many clips?"))
    ' 72 clips.'
    """
    is_sum = sum(term.is_number for term in question.terms) > 1 and "how m" in question.text.lower()
    if not is_sum and not _CALCULATION.search(text):
        return text
    sentences = [one for one in _SENTENCE_END.split(text) if any(term.is_number for term in terms(one))]
    if not sentences:
        return text
    if len(terms(sentences[0])) <= 2 and not re.search(r"[=:]|^1\.$", sentences[0]):
        return sentences[0]  # The result, and then the working.
    parts = _CONCLUSION.split(sentences[-1].partition(" because ")[0])
    return next((part for part in reversed(parts) if any(term.is_number for term in terms(part))), sentences[-1])


def without_retractions(text: str, question: Question, gold: str) -> str:
    """Remove what `text` doubts, rejects or corrects. Words that the `gold` has too, as a title may, are kept.

    >>> without_retractions("Lyon? No, Paris rather than Nice", Question.read(""), "Paris")
    ' Paris ; '
    """

    def split(pattern: re.Pattern[str], part: str) -> list[str]:
        parts = pattern.split(part)
        return [part] if len(parts) > 1 and (pattern.search(gold) or pattern.search(question.text)) else parts

    text = " ".join(split(_HEARSAY, split(_CORRECTION, text)[-1]))
    if len(guesses := split(_MAYBE, text)) > 2:
        text = guesses[0] + " or ".join(guesses[1:])
    clauses = []
    for clause in _CLAUSE_END.split(text):
        kept = split(_CONTRAST, split(_DOUBT, split(_REJECTION, clause)[-1])[0])[0]
        # "Lyon is not the capital" rejects Lyon if that is what was asked, and "Paris is not small" does not.
        *subject, denied = split(_DENIAL, kept)
        if subject and not question.forms & NEGATIONS and all(term.forms & question.forms for term in terms(denied)):
            kept = ""
        clauses.append(kept if kept == clause else f"{kept}; ")
    return "".join(clauses)
