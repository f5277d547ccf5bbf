"""Where a worked solution states its final answer."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rapcal_hf.core.reasoning import end_of_reasoning, final_answer_span

Place = tuple[int, int]

# In digits: signed, in groups of thousands, with decimals, as a fraction or a mixed number.
NUMBER = re.compile(
    r"(?:(?<![\w)])[-−]\$?)?(?<![\w.])"
    r"(?:\d++ \d++/\d++(?![.,]\d)|(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?(?:/\d++(?![.,]\d))?|\.\d++)%?"
)
_BOX = re.compile(r"\\(?:boxed|fbox) *\{")
_TAGGED = re.compile(r"<answer>([^<]*+(?:<(?!/?answer>)[^<]*+)*+)</answer>")
# The statement may follow on the next line. "#### Step 2" is a heading, and "the answer is not 5" states nothing.
_STATED = re.compile(
    r"(?im)(?:(?<![#\S])####(?= *+[^\w\n]{0,3}[\d\\][^\n]*+\s*+\Z| *+\S++\s*+\Z)|^A:(?=[^\n]*+\s*+\Z)"
    r"|\b(?:answer|final result)(?: to (?:the|this|your) (?:question|problem))?"
    r"(?: is\b| would be\b| will be\b|\**:| =)"
    r"|^[#* ]++(?:final )?answer\**$)"
    r"[\s:*]*+(?:\\\[\s*+|\$\$\s*+)?(?!not\b)(?=\S)"
)
_STATEMENT_END = re.compile(
    r"\n|\Z|[.!](?=\s|\Z|\*)(?<!\d!)|,? (?:because|since|as|which|so)\b| \((?=[a-z]{2}|[\d.]+ ?[-+*/x×])"
)
_NEXT_QUESTION = re.compile(r"\n *(?:Question|Problem|Q):")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_CONCLUDES = re.compile(r"(?i)\b(?:result|so|therefore|thus|hence|in total|in all|altogether)\b")
_UNFINISHED = re.compile(
    r"(?i)\b(?:not|cannot|no idea|unknown|maybe|first|next|let"
    r"|need to (?:\w+ )?(?:find|know|add|subtract|multiply|divide|calculate)|step)\b"
    r"|n['’]t\b|[?:,(=+*/-]\s*\Z|\.\.\.\Z"
)
_FORMULA = re.compile(r"\$\$?([^\s$](?:[^$]*[^\s$\\])?)\$\$?(?!\d)|\\[(\[]\s*+(.{1,500}?)\s*\\[)\]]")
# With one of these, a number is part of the answer and not all of it.
_QUALIFIED = re.compile(
    r"(?i)[\\^√π<>≤≥±+*×÷/]|\d[a-z!]|\b[a-z] ?-|- ?[a-z]\b"
    r"|\b(?:hundred|thousand|[mb]illion|half|or|not|than|pi|root|squared|cubed|[ap]\.?m)\b"
)
_WORD = re.compile(r"(?<![\\\w])[^\W\d]{2,}")
_UNIT = re.compile(r"(?<= )[a-z]+(?:/[a-z]+\b|(?<=m|t)\^[23])")
# ">>" closes a step of GSM8K's calculator.
_EQUALS = re.compile(r"(?<![<>!])=|>>")
_MARKUP = re.compile(r"\*\*|\\\$")
_WRAPPING = " \t\r\n*_`\"'.$"
# How many final characters are searched for a stated answer, and the most words of an unannounced one.
_LONGEST_ENDING, _LONGEST_PHRASE = 5_000, 12


@lru_cache(maxsize=1024)
def result_span(reply: str) -> Place | None:
    r"""Where the final answer starts and ends, or None if the reply gives none. Reasoning tokens do not count.

    In order: the last `\boxed{}` or `<answer>` tag; the last "the answer is", "Answer:" or "####"; a last sentence
    that draws a conclusion; a reply that is nothing but an answer. A number is taken without its unit.

    >>> reply = "3 * 4 = 12. The answer is $12 a day."
    >>> reply[slice(*result_span(reply))], result_span("First, 3 * 4 = 12. Then we")
    ('12', None)
    """
    offset, end = final_answer_span(reply)
    text = _NEXT_QUESTION.split(reply[offset:end], maxsplit=1)[0].rstrip()
    for start, stop in _candidates(text, follows_reasoning=bool(end_of_reasoning(reply))):
        if start < stop:
            return offset + start, offset + stop
    return None


def final_answer_of(reply: str) -> str | None:
    """The text at `result_span`."""
    return reply[slice(*place)] if (place := result_span(reply)) else None


def _candidates(text: str, *, follows_reasoning: bool) -> Iterator[Place]:
    if boxes := list(_BOX.finditer(text)):
        if (close := _closing_brace(text, boxes[-1].end())) is not None:
            yield _trimmed(text, boxes[-1].end(), close, " \n")
        return
    if tags := list(_TAGGED.finditer(text)):
        yield _narrowed(text, *tags[-1].span(1))
    start = max((gap.end() for gap in _SENTENCE_END.finditer(text)), default=0)
    is_finished = not _UNFINISHED.search(text, start)
    concluded = list(_concluded(text, start)) if is_finished else []
    if cues := list(_STATED.finditer(text, max(0, len(text) - _LONGEST_ENDING))):
        ending = _STATEMENT_END.search(text, cues[-1].end())
        assert ending is not None
        stated = _narrowed(text, cues[-1].end(), ending.start())
        # "Answer:" may also open the working.
        if not (concluded and stated[1] <= start and len(_WORD.findall(text, *stated)) > 1):
            yield stated
    yield from concluded
    if is_finished and not start and len(_WORD.findall(text)) <= (_LONGEST_PHRASE if follows_reasoning else 1):
        yield _narrowed(text, 0, len(text))


def _concluded(text: str, start: int) -> Iterator[Place]:
    """The result in a last sentence that no cue announces."""
    sentence = text[start:]
    is_whole = sentence.rstrip("*").endswith((".", "!"))
    numbers = list(NUMBER.finditer(text, start))
    if "=" in sentence or (is_whole and len(numbers) == 1 and (not start or _CONCLUDES.search(sentence))):
        place = _narrowed(text, start, len(text))
        if (is_whole or place[1] == len(text)) and not _WORD.search(text, *place):
            yield place
    elif is_whole:
        # As in "So 3 boxes hold 12 eggs": the number that the working arrived at.
        equals = text.rfind("=", 0, start)
        worked_out = NUMBER.search(text, equals, start) if equals >= 0 else None
        yield from (number.span() for number in numbers if worked_out and number[0] == worked_out[0])


def _narrowed(text: str, start: int, end: int) -> Place:
    """The value within a statement: its one formula, what its calculation comes to, its one number, or all of it."""
    if len(formulas := list(_FORMULA.finditer(text, start, end))) == 1:
        start, end = formulas[0].span(formulas[0].lastindex or 0)
    start, end = _trimmed(text, start, end - 2 * text.endswith("\\]", start, end), _WRAPPING)
    start -= text[start - 1 : start] == "." and text[start : start + 1].isdigit()
    after_equals = max((sign.end() for sign in _EQUALS.finditer(text, start, end)), default=start)
    if number := NUMBER.search(text, after_equals, end):
        before, after = text[after_equals : number.start()], _UNIT.sub("", text[number.end() : end])
        if not re.search(r"\d", after) and not _QUALIFIED.search(_MARKUP.sub("", f"{before}0{after}")):
            return number.span()
    return start, end


def _trimmed(text: str, start: int, end: int, characters: str) -> Place:
    part = text[start:end].lstrip(characters)
    return end - len(part), end - len(part) + len(part.rstrip(characters))


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in re.compile(r"\\.|[{}]").finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.start()
    return None
