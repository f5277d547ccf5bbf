"""The `short` task: a phrase that is correct or wrong as a whole."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import ClassVar

from rapcal_hf.data.sample import SAMPLE_NAMES
from rapcal_hf.tasks.task import Task, TextStatistic

_SMALL_WORDS = frozenset({"a", "an", "the", "of", "de", "for"})


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _novelty(question: str, answer: str) -> float:
    """The share of the answer's letters that are in words which the question lacks."""
    asked, said = set(_words(question)), _words(answer)
    return sum(len(word) for word in said if word not in asked) / max(1, sum(map(len, said)))


def _names(sentence: str) -> Iterator[set[str]]:
    """The words of each run of capitalised words and numbers, after the word that opens the sentence."""
    runs = groupby(re.findall(r"\w+", sentence)[1:], lambda word: word in _SMALL_WORDS or not word[0].islower())
    return (set(_words(" ".join(run))) - _SMALL_WORDS for is_name, run in runs if is_name)


def _restates(question: str, answer: str) -> bool:
    """Whether the answer only repeats what is asked about, which is wrong in any domain.

    Picking an offered option, a part of a name or a phrase of an earlier sentence does not count.

    >>> [_restates("Who makes the Honda Civic?", answer) for answer in ("Honda Civic", "Honda")]
    [True, False]
    """
    said, question = set(_words(answer)) - _SMALL_WORDS, question.strip()
    if not said or "or" in _words(question) or re.search(r"[:\n]", question):
        return False
    asked = re.split(r"(?<=\w{3}[.!?])\s+", question)[-1]
    return said <= set(_words(asked)) and not any(said < name for name in _names(asked))


class ShortAnswer(Task):
    """A few words after five few-shot examples, ended by a line break."""

    name = "short"
    # Few on purpose: further statistics fit the source better and transfer worse.
    statistics = ("joint_logit", "joint_probability", "lowest_logit", "first_entropy", "mean_entropy")
    text_statistics: ClassVar[Mapping[str, TextStatistic]] = {
        "restates_question": _restates,
        "novelty": _novelty,
        "log_characters": lambda _, answer: math.log1p(len(answer)),
        "novel_likelihood": _novelty,
        "has_digit": lambda _, answer: any(map(str.isdecimal, answer)),
    }
    weighted_by_likelihood = ("novel_likelihood",)
    retired_statistics = ("novel_likelihood", "has_digit")
    portable_statistics = ("restates_question",)
    sources = SAMPLE_NAMES
