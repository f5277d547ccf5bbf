"""An answer as users get it, and its columns in a row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rapcal_hf.core.checks import check_fraction
from rapcal_hf.data import Row
from rapcal_hf.data.splits import SEEN, TRAINING_ROW
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import InputError
from rapcal_hf.tasks import Span


@dataclass(frozen=True)
class Answer:
    """One answer.

    >>> Answer("Lima", confidence=0.9, likelihood=0.7)
    Answer(text='Lima', confidence=0.9, likelihood=0.7, flags=(), abstain=False)

    Attributes:
        text: The final answer, without any reasoning.
        confidence: The probability that it is correct. Without a trained head, this is the likelihood.
        likelihood: The joint probability of its tokens.
        flags: What is odd about it, such as `empty`, `truncated`, `refused` or `seen_in_training`.
        abstain: Whether the confidence is below the `min_confidence` that was asked for.
        spans: Its judged parts, each with its own confidence. A short answer is one span.
        choices: The options, under the task `choice`.
        choice_probs: Their probabilities, in the same order.
        final_answer: The result of a worked solution.
        value: A JSON reply as plain values, or as an instance of the pydantic class that was its schema.
    """

    text: str
    confidence: float
    likelihood: float
    flags: tuple[str, ...] = ()
    abstain: bool = False
    spans: tuple[Span, ...] = field(default=(), repr=False, compare=False)
    choices: Sequence[str] | None = field(default=None, repr=False)
    choice_probs: Sequence[float] | None = field(default=None, repr=False)
    final_answer: str | None = field(default=None, repr=False)
    value: object = field(default=None, repr=False, compare=False)


def with_confidence(row: Row, confidence: float, scored_by: str | None = None, *, seen: bool = False) -> Row:
    """The row with a new confidence. What spoke of the old one, or of the head that gave it, goes."""
    kept = without_columns(row, ("abstain", "scored_by"))
    flags = [flag for flag in row.get("flags") or () if flag not in (SEEN, TRAINING_ROW)] + [SEEN] * seen
    return {**kept, "flags": flags, "confidence": confidence, **({"scored_by": scored_by} if scored_by else {})}


def with_abstention(row: Row, min_confidence: float | None) -> Row:
    """The row with `abstain`, if there is a threshold and a confidence to hold against it."""
    if min_confidence is None or row.get("confidence") is None:
        return row
    return {**row, "abstain": row["confidence"] < min_confidence}


def check_threshold(min_confidence: float | None, scored_by: str | None, fingerprint: str | None = None) -> None:
    """Refuse a threshold that is no probability or, once the head is known, that was found for another one."""
    if min_confidence is not None:
        check_fraction(min_confidence, "min_confidence")
    if scored_by is not None and fingerprint is not None and scored_by != fingerprint:
        raise InputError(
            f"The threshold is for the head {scored_by}, and this is {fingerprint}. Its promise holds for no other "
            "head. Use that one, or score labelled rows with this one and run `rapcal threshold` again."
        )
