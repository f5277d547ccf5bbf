"""Grade a row under each reading that its language allows its numbers. Where the readings differ, there is no label.

The graders read English and plain figures, so a reading is the row with its numbers rewritten as those.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.errors import RapcalError
from rapcal_hf.grading.language import ENGLISH, UNKNOWN, Language, language_of
from rapcal_hf.grading.matching.reply import OR
from rapcal_hf.grading.matching.terms import has_number
from rapcal_hf.grading.number_words import PARSED_LANGUAGES, has_number_words, has_unread_scale, in_figures, spellings
from rapcal_hf.grading.refusal_phrases import declines
from rapcal_hf.grading.separators import Grouping, ambiguous_figures, groupings, with_plain_figures
from rapcal_hf.grading.structured import is_code, is_json
from rapcal_hf.grading.text import UNSPACED

# From a prediction, the gold answers, the question and its choices.
Decide = Callable[[str, Sequence[str], str, Sequence[str]], bool]
# What a grader reads by value: nothing, as a user's function does; figures; or number words too.
Reads = Literal["text", "figures", "words"]
# Finds the part of a reply that is graded. None if it has none.
Locate = Callable[[str], str | None]

_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?")
_THOUSANDS = re.compile(r"\d,\d{3}(?!\d)")
_QUANTITY = re.compile(r"\W{0,3}\d[\d./]*\D*")
_WORD = re.compile(r"(?<![\\\w])[^\W\d]{2}|(?![\x00-\u03ff])[^\W\d]")
_NEIGHBOURS = re.compile(rf"\d(?: [^\W\d]+ | |[{UNSPACED}])(?=\d)")
_WRAPPING = " \t\n.!。*\"'"


class UndecidedError(RapcalError):
    """A grader cannot tell whether an answer is right, so its row gets no label."""


class Case(NamedTuple):
    """What a grader is given."""

    prediction: str
    answers: Sequence[str]
    question: str
    choices: Sequence[str]


def verdicts(decide: Decide, case: Case, reads: Reads, locate: Locate = str) -> Iterator[bool | None]:
    """The verdict under each reading, the likeliest first, and None where the rules may have missed the answer."""
    language = language_of(case.question, final_answer(case.prediction))
    golds = map(str, case.answers)
    is_as_written = language == ENGLISH or reads == "text" or any(is_json(gold) or is_code(gold) for gold in golds)
    if language == UNKNOWN and _THOUSANDS.search(case.prediction) and _is_right_in_english(decide, case, locate):
        is_as_written = True  # Nobody writes 1,000 for one where the gold happens to be a thousand.
    for reading in [case] if is_as_written else figure_readings(case, language):
        if reads == "words" and not is_as_written:
            yield from _by_words(decide, reading, language, locate)
        elif said := locate(reading.prediction):
            yield decide(said, *reading[1:])
        else:
            yield from _without_an_answer(reading, language)


def unanimous(found: Iterator[bool | None]) -> bool | None:
    """The one verdict, or None if there are two."""
    first = next(found)
    return first if all(other is first for other in found) else None


def figure_readings(case: Case, language: Language) -> Iterator[Case]:
    """The case with plain figures, once for each thing that they may mean."""
    answers, choices = ([str(text) for text in texts] for texts in (case.answers, case.choices))
    # A figure that the row repeats has one value in all places.
    own = ambiguous_figures("\n".join(answers)) - ambiguous_figures(f"{case.prediction}\n{case.question}")

    def read(grouping: Grouping, doubted: set[str]) -> Case:
        golds, options = (
            tuple(with_plain_figures(text, grouping, doubted) for text in texts) for texts in (answers, choices)
        )
        said, asked = (with_plain_figures(text, grouping) for text in (case.prediction, case.question))
        return Case(said, golds, asked, options)

    ways = groupings(language)
    # Gold often comes from a program or an English data set, in any row. Neither writes a decimal's last zero.
    foreign = [(way, {one for one in own if _may_be_english(one, way)}) for way in ways]
    return iter(dict.fromkeys([*(read(way, set()) for way in ways), *(read(*way) for way in foreign if way[1])]))


def _is_right_in_english(decide: Decide, case: Case, locate: Locate) -> bool:
    return bool((said := locate(case.prediction)) and decide(said, *case[1:]))


def _may_be_english(figure: str, grouping: Grouping) -> bool:
    return "," not in grouping if "," in figure else "." in grouping and not figure.endswith("0")


def _without_an_answer(case: Case, language: Language) -> Iterator[bool | None]:
    """The marks of a final answer are English, so in another language there may be one all the same."""
    yield False
    said = final_answer(case.prediction)
    if not language.is_english and _WORD.search(said) and not declines(said, case.question):
        yield None


def _by_words(decide: Decide, case: Case, language: Language, locate: Locate) -> Iterator[bool | None]:
    code = "" if language.is_english else language.code
    golds = [in_figures(gold, code) for gold in case.answers]
    values = [Decimal(gold) for gold in golds if _NUMBER.fullmatch(gold)]
    written = locate(case.prediction) or ""
    if not values and not re.search(r"\d", "".join([written, *case.answers])):
        # The words of a name, such as Tres Cantos, stay words.
        yield from [decide(written, *case[1:])] if written else _without_an_answer(case, language)
        return
    if not (said := locate(in_figures(case.prediction, code)) or in_figures(written, code)):
        yield from _without_an_answer(case, language)
        return

    def gives(text: str) -> bool:
        return decide(text, golds, in_figures(case.question, code), [in_figures(one, code) for one in case.choices])

    bare = written.strip(_WRAPPING).lower()
    if _WORD.search(bare) and any(bare in spellings(value, code) for value in values):
        yield True
    elif _WORD.search(said) and not has_number(said) and (elsewhere := _in_any_language(bare)):
        # A word or two hardly tell one language from the next.
        yield from map(gives, [said] * language.is_english + elsewhere)
    else:
        yield (is_right := gives(said))
        if language.is_english or declines(case.prediction, case.question):
            return
        if values or all(map(_QUANTITY.fullmatch, case.answers)):
            if _may_be_misread(written, said, golds, is_right) or has_unread_scale(said, code):
                yield None
        elif code and not (is_right or has_number_words(code) or any(map(has_number, golds))) and said.isdecimal():
            yield None  # The gold may be this number, in words.


def _may_be_misread(written: str, said: str, golds: Sequence[str], is_right: bool) -> bool:
    """Whether a number may be in words that the libraries lack, as "a dozen" and "two and a half" are."""
    if not _WORD.search(said):
        return False
    if len(_NEIGHBOURS.findall(said)) > len(_NEIGHBOURS.findall(written)) and not OR.search(said):
        return True  # Perhaps the halves of one number.
    is_fraction = any(re.search(r"\d[./]\d", gold) for gold in golds)
    return not is_right and (not has_number(said) or (is_fraction and not re.search(r"\d", written)))


def _in_any_language(answer: str) -> list[str]:
    if len(answer.split()) > 4:
        return []
    return sorted(set(filter(_NUMBER.fullmatch, (in_figures(answer, code) for code in PARSED_LANGUAGES))))
