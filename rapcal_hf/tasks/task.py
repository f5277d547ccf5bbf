"""The base class of tasks."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from rapcal_hf.data import Row
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.reasoning import final_answer_span
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.tasks.span import Span

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedTokenizerBase

# Given the tokens of a reply so far, a boolean vector over the vocabulary of those that may follow; None for any.
TokenMask: TypeAlias = Callable[[Sequence[int]], "torch.Tensor | None"]
# A number for a span, from the row's question and the span's text.
TextStatistic: TypeAlias = Callable[[str, str], float]


class Task:
    """What is asked of a model, and what is judged in its reply.

    A subclass sets the attributes, and overrides the methods whose defaults do not suit it.

    Attributes:
        name: What `--task` takes, and what a head stores.
        prompt: The default prompt, with where a reply stops.
        grader: Decides `correct` from gold answers, unless the user names another grader.
        statistics: The token statistics of a new head on a backbone. The first is its starting point.
        text_statistics: The features that need words and no model. Saved heads name them, so they never change.
    """

    name: ClassVar[str]
    prompt: ClassVar[PromptConfig] = PromptConfig()
    grader: ClassVar[GraderSpec] = "default"
    statistics: ClassVar[Sequence[str]] = ("joint_logit",)
    text_statistics: ClassVar[Mapping[str, TextStatistic]] = {}

    def constraint(self, row: Row, tokenizer: "PreTrainedTokenizerBase") -> TokenMask | None:
        """What limits the tokens of one reply to this row. It is called anew for each reply."""
        return None

    def spans(self, row: Row, reply: str) -> list[Span]:
        """The judged parts of a reply, in order and at least one. By default, all that follows any reasoning."""
        return [Span.of(reply, *final_answer_span(reply))]

    def span_labels(self, row: Row, spans: Sequence[Span]) -> list[bool | None]:
        """Whether each span of a graded row is right; None where that is unknown."""
        correct = row.get("correct")
        return [correct if correct or len(spans) == 1 else None] * len(spans)

    def reply_confidence(self, confidences: Sequence[float]) -> float:
        """The probability that the whole reply is right, from those of its spans."""
        return math.prod(confidences)
