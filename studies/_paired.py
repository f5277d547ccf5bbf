"""Comparing two ways of answering the same questions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rapcal_hf.data import Row
from rapcal_hf.evaluation.metrics import calibration_metrics


def mean_difference(ours: Sequence[ArrayLike], theirs: Sequence[ArrayLike], digits: int = 1) -> str:
    """The mean over several sets of a paired difference, in percent, with its 95% interval.

    >>> mean_difference([[1, 1, 0, 1]], [[0, 1, 0, 1]])
    '+25.0 (-24.0 to 74.0)'
    """
    sets = [100 * np.subtract(one, other, dtype=float) for one, other in zip(ours, theirs, strict=True)]
    mean = np.mean([own.mean() for own in sets])
    margin = 1.96 * np.sqrt(sum(own.var(ddof=1) / len(own) for own in sets)) / len(sets)
    return f"{mean:+.{digits}f} ({mean - margin:.{digits}f} to {mean + margin:.{digits}f})"


def ece_of(rows: Sequence[Row]) -> float:
    return calibration_metrics([row["confidence"] for row in rows], [bool(row["correct"]) for row in rows])["ece"]
