"""The default grader."""

from collections.abc import Sequence

from rapcal_hf.evaluation.overlap import containment


def matches(prediction: str, answers: Sequence[str], question: str) -> bool:
    """Say whether the prediction gives one of the answers."""
    return any(containment(prediction, answer) for answer in answers)
