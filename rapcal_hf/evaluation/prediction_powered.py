"""The accuracy of a log from a few labels and every row's confidence: PPI++ (Angelopoulos et al., 2023)."""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from rapcal_hf.calibration.groups import Groups, number_groups
from rapcal_hf.core.checks import check_confidence
from rapcal_hf.evaluation.intervals import Interval, design_effect, wilson_interval
from rapcal_hf.evaluation.metrics import check_scored


class MeasuredAccuracy(TypedDict):
    """An accuracy with its interval, and the interval that the `labels` would give by themselves."""

    estimate: float
    interval: Interval
    labels: int
    labels_alone: Interval


def prediction_powered_accuracy(
    confidence: ArrayLike,
    correct: ArrayLike,
    log_confidence: ArrayLike,
    *,
    groups: Groups | None = None,
    level: float = 0.95,
) -> MeasuredAccuracy:
    """Correct the labels' accuracy by how far their confidences lie from the whole log's.

    The confidences need not be calibrated: their weight depends on how well they predict the labels. The interval is
    Wilson's, for the number of plain labels that would be as precise. The usual normal one is too narrow for a few
    labels, and has no width if they all agree.

    Args:
        confidence, correct: The confidences and labels of a random sample of the log.
        log_confidence: The confidences of all its rows.
        groups: The groups of the labelled rows, as for `bootstrap_intervals`.
        level: The confidence level of the interval.

    >>> found = prediction_powered_accuracy([1, 0] * 20, [True, False] * 20, [1] * 700 + [0] * 300)
    >>> round(found["estimate"], 2), [round(end, 2) for end in found["interval"]]
    (0.7, [0.66, 0.74])
    """
    scores, labels = check_scored(confidence, correct)
    everyone, n = check_confidence(log_confidence), len(labels)
    accuracy = float(labels.mean())
    plain_labels = n / design_effect(labels, number_groups(groups, n))
    estimate, effective_labels = accuracy, plain_labels
    if n > 2 and 0 < accuracy < 1 and np.ptp(scores) > 0:
        # A small sample may understate the variance, so the whole log's is used if it is larger.
        weight = float(np.clip(np.cov(scores, labels, ddof=0)[0, 1] / max(scores.var(), everyone.var()), 0, 1))
        estimate = float(np.clip(accuracy + weight * (everyone.mean() - scores.mean()), 0.5 / n, 1 - 0.5 / n))
        # Two pseudo-rows that the confidence says nothing about keep a lucky sample from giving a narrow interval.
        unexplained = (n * np.var(labels - weight * scores) + 2 * 0.25) / (n - 1)
        variance = unexplained / plain_labels + weight**2 * everyone.var() / len(everyone)
        effective_labels = max(plain_labels, accuracy * (1 - accuracy) / variance)
    return {
        "estimate": estimate,
        "interval": _wilson(estimate, effective_labels, level),
        "labels": n,
        "labels_alone": _wilson(accuracy, plain_labels, level),
    }


def _wilson(share: float, trials: float, level: float) -> Interval:
    low, high = wilson_interval(share * trials, trials, level)
    return float(low), float(high)
