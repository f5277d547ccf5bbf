"""An answer with its confidence, and the threshold below which it abstains."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rapcal_hf.core.checks import check_fraction
from rapcal_hf.core.span import Span
from rapcal_hf.errors import InputError


@dataclass(frozen=True)
class Answer:
    """One answer.

    >>> Answer("Lima", confidence=0.9, likelihood=0.7)
    Answer(text='Lima', confidence=0.9, likelihood=0.7, flags=(), abstain=False)

    Attributes:
        text: The final answer, without any reasoning.
        confidence: The probability that it is correct. Without a trained head, this is the likelihood.
        likelihood: The joint probability of its tokens. None if no language model generated or read it.
        flags: Anything unusual about it, such as `empty`, `truncated`, `refused` or `empty_context`.
        abstain: Whether the confidence is below the `min_confidence` that was asked for.
        spans: Its scored parts, each with its own confidence and any evidence. A short answer is one span.
        choices: The options, under the task `choice`.
        choice_probs: Their probabilities, in the same order.
        final_answer: The result of a worked solution.
        value: A JSON reply as plain values, or as an instance of the pydantic class that was its schema.
        best_of: The number of replies that it was chosen among.
    """

    text: str
    confidence: float
    likelihood: float | None
    flags: tuple[str, ...] = ()
    abstain: bool = False
    spans: tuple[Span, ...] = field(default=(), repr=False, compare=False)
    choices: Sequence[str] | None = field(default=None, repr=False)
    choice_probs: Sequence[float] | None = field(default=None, repr=False)
    final_answer: str | None = field(default=None, repr=False)
    value: object = field(default=None, repr=False, compare=False)
    best_of: int = field(default=1, repr=False)


def check_threshold(min_confidence: float | None, scored_by: str | None, fingerprint: str | None = None) -> None:
    """Reject a threshold that is not a probability or, once the head is known, that was computed for another head."""
    if min_confidence is not None:
        check_fraction(min_confidence, "min_confidence")
    if scored_by is not None and fingerprint is not None and scored_by != fingerprint:
        raise InputError(
            f"The threshold is for the head {scored_by}, and this is {fingerprint}. Its guarantee holds for no other "
            "head. Use that one, or score labelled rows with this one and run `rapcal threshold` again."
        )
