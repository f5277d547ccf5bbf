"""The lowest confidence at which an error rate can be guaranteed: Learn-then-Test on MAPIE's risk control.

Each candidate threshold gets an exact binomial test of "more than `max_error` of the kept answers are
wrong". The tests share one budget, `1 - confidence_level`, for the chance that any passes wrongly.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from mapie.risk_control import FWERProcedure, control_fwer
from numpy.typing import ArrayLike
from scipy.special import betainc

from rapcal_hf._checks import Floats, check_confidence, check_fraction, check_labels
from rapcal_hf.errors import InputError

__all__ = ["CertifiedThreshold", "certify_threshold"]

# From strict to lenient. The guarantee needs candidates and budget shares that do not depend on the rows.
CANDIDATES = np.concatenate([np.arange(999, 990, -1) / 1000, np.arange(99, -1, -1) / 100])
_MOST_LABELS = 1_000_000


@dataclass(frozen=True)
class CertifiedThreshold:
    """The outcome of `certify_threshold`. `str()` of it is one plain sentence.

    Attributes:
        threshold: Keep answers with `confidence >= threshold`. None if no threshold could be certified.
        max_error: The error rate that kept answers may have.
        confidence_level: The chance, over the draw of the labelled rows, that the promise holds.
        n: The number of labelled rows.
        n_kept: How many of them reach the threshold.
        share_kept: `n_kept / n`.
        observed_error: The error rate of those rows. None without a threshold.
        more_labels: Without a threshold, roughly how many more labels would certify one; None if these
            rows give no sign that more would.
    """

    threshold: float | None
    max_error: float
    confidence_level: float
    n: int
    n_kept: int = 0
    share_kept: float = 0.0
    observed_error: float | None = None
    more_labels: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, ready for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        error, level = f"{100 * self.max_error:g}%", f"{100 * self.confidence_level:g}%"
        if self.threshold is not None:
            return (
                f"Keep answers with confidence >= {self.threshold:g}: that keeps {self.share_kept:.1%} of "
                f"the {self.n:,} labelled answers, and with {level} confidence at most {error} of the "
                "answers kept on questions like these are wrong."
            )
        failure = (
            f"No threshold can be certified for at most {error} errors with {level} confidence "
            f"from {self.n:,} labelled answer{'s' * (self.n != 1)}"
        )
        if self.more_labels is not None:
            return f"{failure}; if these are typical, roughly {self.more_labels:,} more labels would do."
        return (
            f"{failure}, and no threshold brings their error clearly below {error}, so they give no sign "
            "that more labels would help: allow more errors, or improve the answers or their confidences."
        )


class FallbackTesting(FWERProcedure):
    """Wiens' fallback procedure: test in order, and hand the level of a test that passes on to the next.

    Test i starts with `shares[i]` of the budget. A failed test loses what it holds, and testing goes on.
    """

    def __init__(self, shares: Floats) -> None:
        self.shares = shares

    def _init_state(self, n_lambdas: int, delta: float) -> None:
        self._levels, self._next = delta * self.shares, 0

    def _select_next_hypothesis(self, p_values: Floats) -> int | None:
        passing = np.flatnonzero(p_values[self._next :] <= self._levels[self._next :])
        return self._next + int(passing[0]) if len(passing) else None

    def _local_significance_levels(self) -> Floats:
        return self._levels

    def _update_on_reject(self, hypothesis_index: int) -> None:
        self._next = hypothesis_index + 1
        if self._next < len(self._levels):
            self._levels[self._next] += self._levels[hypothesis_index]


def budget_shares(max_error: float) -> Floats:
    """Give each candidate its share of the budget. The shares bear on the answers kept, never on validity.

    Calibrated confidences give their strongest evidence near 1 - max_error, so most goes there. A fifth is
    spread over every candidate, for scores that are far from calibrated.
    """
    shares = np.full(len(CANDIDATES), 0.2 / len(CANDIDATES))
    for multiple, share in [(0.25, 0.2), (0.5, 0.2), (1, 0.3), (2, 0.1)]:
        shares[np.abs(CANDIDATES - (1 - multiple * max_error)).argmin()] += share
    return shares


def kept_and_wrong(confidence: Floats, correct: Floats) -> tuple[Floats, Floats]:
    """Count, for each candidate, the rows that reach it and the wrong ones among them."""
    first_reached = np.searchsorted(-CANDIDATES, -confidence)
    kept = np.bincount(first_reached, minlength=len(CANDIDATES)).astype(float)
    wrong = np.bincount(first_reached, 1 - correct, minlength=len(CANDIDATES))
    return np.cumsum(kept), np.cumsum(wrong)


def binomial_p_values(kept: Floats, wrong: Floats, max_error: float) -> Floats:
    """Return P(Binomial(kept, max_error) <= wrong), in the form that also takes fractional counts."""
    right = kept - wrong
    return np.where(right > 0, betainc(np.where(right > 0, right, 1), wrong + 1, 1 - max_error), 1.0)


def _lowest_certified(kept: Floats, wrong: Floats, max_error: float, confidence_level: float) -> int | None:
    p_values = binomial_p_values(kept, wrong, max_error)
    passed = control_fwer(p_values, 1 - confidence_level, FallbackTesting(budget_shares(max_error)))
    return int(passed.max()) if len(passed) else None


def _more_labels(kept: Floats, wrong: Floats, max_error: float, confidence_level: float) -> int | None:
    """Grow the sample, at the error rates seen so far, until a threshold passes."""
    n = kept[-1]
    # Two imagined rows at the limit keep a lucky handful of top rows from promising too much.
    error = (wrong + 2 * max_error) / (kept + 2)
    more = max(5.0, n / 10)
    while more <= max(_MOST_LABELS, n):
        grown = kept * (n + more) / n
        if _lowest_certified(grown, grown * error, max_error, confidence_level) is not None:
            step = max(5, 10 ** (math.floor(math.log10(more)) - 1))
            return step * math.ceil(more / step)
        more *= 1.1
    return None


def certify_threshold(
    confidence: ArrayLike, correct: ArrayLike, max_error: float, confidence_level: float = 0.9
) -> CertifiedThreshold:
    """Find the lowest threshold at which at most `max_error` of the kept answers are wrong.

    The chance of returning a threshold whose true error rate is higher is at most `1 - confidence_level`.
    That needs true labels, on independent rows drawn like those that will be answered, and a scorer that
    was not fitted on them. It does not need calibrated confidences.

    >>> certify_threshold([0.9] * 50 + [0.3] * 50, [1] * 50 + [0] * 50, max_error=0.2).threshold
    0.31
    """
    check_fraction(max_error, "max_error", ends=False)
    check_fraction(confidence_level, "confidence_level", ends=False)
    scores = check_confidence(confidence)
    labels = check_labels(correct, len(scores))
    if not len(scores):
        raise InputError("Expected labelled rows to certify a threshold on, found none.")
    kept, wrong = kept_and_wrong(scores, labels)
    goal = float(max_error), float(confidence_level)
    best = _lowest_certified(kept, wrong, *goal)
    if best is None:
        return CertifiedThreshold(None, *goal, len(scores), more_labels=_more_labels(kept, wrong, *goal))
    return CertifiedThreshold(
        float(CANDIDATES[best]),
        *goal,
        len(scores),
        n_kept=int(kept[best]),
        share_kept=float(kept[best] / len(scores)),
        observed_error=float(wrong[best] / kept[best]),
    )
