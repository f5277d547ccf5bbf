"""The `short` task: a phrase that is right or wrong as a whole."""

import math
import re
from collections.abc import Mapping
from typing import ClassVar

from rapcal_hf.tasks.task import Task, TextStatistic


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _novelty(question: str, answer: str) -> float:
    """The share of the answer's letters that are in words which the question lacks."""
    asked, said = set(_words(question)), _words(answer)
    return sum(len(word) for word in said if word not in asked) / max(1, sum(map(len, said)))


class ShortAnswer(Task):
    """A few words after five worked examples, ended by a line break."""

    name = "short"
    # Few on purpose: further statistics fit the source better and travel worse.
    statistics = ("joint_logit", "strongest_rival", "first_entropy", "mean_entropy", "stop_log_prob")
    text_statistics: ClassVar[Mapping[str, TextStatistic]] = {
        "novel_likelihood": _novelty,
        "log_characters": lambda _, answer: math.log1p(len(answer)),
        "has_digit": lambda _, answer: any(map(str.isdecimal, answer)),
    }
    # A likely answer that only echoes the question shows nothing.
    weighted_by_likelihood = ("novel_likelihood",)
