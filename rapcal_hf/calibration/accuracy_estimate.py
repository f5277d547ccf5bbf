"""Estimating the accuracy of unlabelled rows, and shifting confidences to match an estimate."""

import numpy as np
from numpy.typing import ArrayLike

from rapcal_hf.core.checks import Floats, check_confidence, check_fraction

_EDGE = 1e-6


def atc_threshold(confidence: ArrayLike, accuracy: float) -> float:
    """The confidence that a fraction `accuracy` of a source's own rows exceed (ATC; Garg et al., 2022).

    >>> atc_threshold([0.1, 0.2, 0.4, 0.9], accuracy=0.25)
    0.65
    """
    check_fraction(accuracy, "accuracy")
    return float(np.quantile(check_confidence(confidence), 1 - accuracy, method="hazen"))


def atc_accuracy(confidence: ArrayLike, threshold: float) -> float:
    """The fraction of rows above a source's `atc_threshold`, which estimates their accuracy. Ties count half.

    >>> atc_accuracy([0.1, 0.5, 0.7, 0.9], threshold=0.65)
    0.5
    """
    check_fraction(threshold, "atc_threshold")
    return float((1 + np.sign(check_confidence(confidence) - threshold)).mean() / 2)


def recentre(confidence: ArrayLike, mean: float) -> Floats:
    """Add one constant to all logits, so that the confidences average `mean`. Their ranking is kept.

    >>> recentre([0.5, 0.9], mean=0.5).round(2).tolist()
    [0.25, 0.75]
    """
    from scipy.special import expit

    return expit(finite_logits(confidence) + shift_to_mean(confidence, mean))


def shift_to_mean(confidence: ArrayLike, mean: float) -> float:
    """The constant that `recentre` adds."""
    from scipy.optimize import brentq
    from scipy.special import expit

    check_fraction(mean, "mean")
    logits, goal = finite_logits(confidence), np.clip(mean, _EDGE, 1 - _EDGE)
    return float(brentq(lambda shift: expit(logits + shift).mean() - goal, -40, 40))


def finite_logits(confidence: ArrayLike) -> Floats:
    """The logits of confidences that are first moved just off 0 and 1."""
    from scipy.special import logit

    return logit(np.clip(check_confidence(confidence), _EDGE, 1 - _EDGE))
