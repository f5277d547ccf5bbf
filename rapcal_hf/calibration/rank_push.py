"""Pseudo-labels for unlabelled rows, from the ranking of a source's confidences (RAPCal, Eq. 3.4 to 3.6)."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from rapcal_hf.core.checks import Floats, check_confidence, check_fraction
from rapcal_hf.errors import InputError


def empirical_ranks(confidence: ArrayLike) -> Floats:
    """Return (rank + 0.5) / n, where ranks start at 0 and ties share their mean rank (Eq. 3.4).

    >>> empirical_ranks([0.2, 0.9, 0.2, 0.5]).tolist()
    [0.25, 0.875, 0.25, 0.625]
    """
    scores = check_confidence(confidence)
    _, group, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - sizes / 2)[group] / len(scores)


def push_ranks(ranks: ArrayLike, alpha: float = 3.5, pivot: float = 0.5) -> Floats:
    """Push ranks in [0, 1] toward the ends, so that they average `pivot`. At 0.5 this is Eq. 3.5.

    With p = pivot and k = 1 - p: p (r / k)^alpha for r < k, else 1 - k ((1 - r) / p)^alpha.

    >>> push_ranks([0.25, 0.5, 0.75], alpha=2).tolist()
    [0.125, 0.5, 0.875]
    """
    if not isinstance(alpha, Real) or not 1 <= alpha < np.inf:
        raise InputError(f"Expected alpha to be at least 1 (the paper uses 3.5), found {alpha!r}.")
    check_fraction(pivot, "pivot")
    r = check_confidence(ranks, "ranks")
    knee = 1 - pivot
    if pivot == 0 or knee == 0:
        return np.full_like(r, pivot)
    below = pivot * (np.minimum(r, knee) / knee) ** alpha
    above = 1 - knee * (np.minimum(1 - r, pivot) / pivot) ** alpha
    return np.where(r < knee, below, above)


def rank_push_labels(confidence: ArrayLike, alpha: float = 3.5, lam: float = 0.9, pivot: float | None = 0.5) -> Floats:
    """Return lam x confidence + (1 - lam) x pushed rank for each row (Eq. 3.6). The order of rows is kept.

    Args:
        confidence: A source's probabilities that the target's answers are correct.
        alpha: How hard ranks are pushed toward 0 and 1.
        lam: The weight of the source's own confidence.
        pivot: The accuracy expected on these rows, which the pushed ranks average. The paper's formula
            is 0.5, and so assumes that half of the answers are correct. None takes the mean confidence.

    >>> rank_push_labels([0.6, 0.4], alpha=2, lam=0.5).tolist()
    [0.7375, 0.2625]
    """
    check_fraction(lam, "lam")
    scores = check_confidence(confidence)
    if pivot is None:
        pivot = float(scores.mean()) if len(scores) else 0.5
    pushed = push_ranks(empirical_ranks(scores), alpha, pivot)
    return np.clip(lam * scores + (1 - lam) * pushed, 0, 1)
