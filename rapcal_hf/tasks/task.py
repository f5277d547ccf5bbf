"""The base class of tasks."""

import importlib
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from rapcal_hf._reasoning import final_answer_span
from rapcal_hf.data import Row
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec, NamedGrader, get_grader
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.tasks.span import Span

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedTokenizerBase

# Given the tokens of a reply so far, a boolean vector over the vocabulary of those that may follow; None for any.
TokenMask: TypeAlias = Callable[[Sequence[int]], "torch.Tensor | None"]
# A number for a span, from the row's question and the span's text.
TextStatistic: TypeAlias = Callable[[str, str], float]
DEFAULT_TASK = "short"
_TASKS: dict[str, type["Task"]] = {}


class Task:
    """What is asked of a model, and what is judged in its reply.

    A subclass sets the attributes, and overrides the methods whose defaults do not suit it. Once it is defined,
    its `name` works as `task=`, and the heads that were trained on it load.

    >>> Task.named("short").spans({}, "<think>Cusco? No.</think> Lima")[0].text
    'Lima'

    Attributes:
        name: What `--task` takes, and what a head stores.
        prompt: The default prompt, with where a reply stops.
        grader: Decides `correct` from gold answers, unless the user names another grader.
        statistics: The token statistics of a new head on a backbone. The first is its starting point.
        text_statistics: The features that need words and no model. Saved heads name them, so they never change.
        weighted_by_likelihood: Those of `text_statistics` that are multiplied by the span's likelihood.
    """

    name: ClassVar[str]
    prompt: ClassVar[PromptConfig] = PromptConfig()
    grader: ClassVar[GraderSpec] = "default"
    statistics: ClassVar[Sequence[str]] = ("joint_logit",)
    text_statistics: ClassVar[Mapping[str, TextStatistic]] = {}
    weighted_by_likelihood: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _TASKS[cls.name] = cls

    @staticmethod
    def named(name: str) -> "Task":
        """The task called `name`: one in this folder, or a subclass that has been defined elsewhere."""
        if name not in _TASKS:
            for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
                importlib.import_module(f"{__package__}.{module.name}")
        if name not in _TASKS:
            raise InputError(
                f"There is no task called {name!r}. Choose {' or '.join(sorted(_TASKS))}, import the module that "
                "defines it, or upgrade rapcal_hf."
            )
        return _TASKS[name]()

    @property
    def lists_spans(self) -> bool:
        """Whether the task cuts replies in its own way, so that its rows get the column `spans`."""
        return type(self).spans is not Task.spans

    def grader_for(self, chosen: GraderSpec) -> NamedGrader:
        """The user's grader or, if that is `default`, the task's."""
        return get_grader(type(self).grader if chosen == "default" else chosen)

    def constraint(self, row: Row, tokenizer: "PreTrainedTokenizerBase") -> TokenMask | None:
        """What limits the tokens of one reply to this row. It is called anew for each reply."""
        return None

    def spans(self, row: Row, reply: str) -> list[Span]:
        """The judged parts of a reply, in order and at least one. By default, all that follows any reasoning."""
        return [Span.of(reply, *final_answer_span(reply))]

    def span_labels(self, row: Row, spans: Sequence[Span]) -> list[bool | None]:
        """Whether each span of a graded row is right: by its own label, or as far as the reply's implies it."""
        whole = row.get("correct")
        implied = whole if whole or len(spans) == 1 else None
        return [implied if span.correct is None else span.correct for span in spans]

    def reply_confidence(self, confidences: Sequence[float]) -> float:
        """The probability that the whole reply is right, from those of its spans."""
        return math.prod(confidences)
