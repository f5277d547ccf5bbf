"""From the confidences of a reply's spans to that of the whole reply.

Their product suits spans that fail independently, and their minimum suits spans that fail together. The truth lies
between: log P = log min + share * (log product - log min), with share = exp(a + b log n) for n spans. So a reply
of one span has that span's confidence, and none is more confident than its least confident span.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

N_WEIGHTS = 2
_TINY = 1e-12
# Relative to the summed cross-entropy. It keeps a few replies from moving far from the product.
_PENALTY = 1.0


def joint_confidence(confidences: Sequence[float], weights: ArrayLike) -> float:
    """The probability that all spans are correct. Weights of zero give the product.

    >>> [round(joint_confidence([0.5, 0.8], weights), 3) for weights in ([0, 0], [-20, 0])]
    [0.4, 0.5]
    """
    return float(np.exp(_log_joint(_summary(confidences), weights))) if min(confidences) > 0 else 0.0


def fit_dependence(replies: Sequence[Sequence[float]], targets: ArrayLike) -> np.ndarray:
    """The weights under which these confidences of spans best predict each reply's label, which may be soft."""
    summaries, labels = np.array([_summary(reply) for reply in replies]).reshape(-1, 3).T, np.asarray(targets, float)

    def loss(weights: np.ndarray) -> float:
        log_joint = _log_joint(summaries, weights).clip(np.log(_TINY), -_TINY)
        return _PENALTY * weights @ weights / 2 - labels @ log_joint - (1 - labels) @ np.log(-np.expm1(log_joint))

    return minimize(loss, np.zeros(N_WEIGHTS), method="L-BFGS-B", bounds=[(-10, 10)] * N_WEIGHTS).x


def _summary(confidences: Sequence[float]) -> np.ndarray:
    logs = np.log(np.maximum(confidences, _TINY))
    return np.array([logs.min(), logs.sum() - logs.min(), np.log(len(logs))])


def _log_joint(summary: np.ndarray, weights: ArrayLike) -> np.ndarray:
    (least, others, log_count), (intercept, slope) = summary, np.asarray(weights, float)
    return least + others * np.exp(intercept + slope * log_count)
