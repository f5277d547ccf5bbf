"""Calibrators that rescale every class's logit: temperature and vector scaling."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import log_softmax, softmax

from rapcal_hf.calibration.base import Calibrator, Classes, Scores
from rapcal_hf.core.checks import Floats, as_vector
from rapcal_hf.errors import InputError


class TemperatureScaling(Calibrator):
    """softmax(logits / T), with the T that minimises cross-entropy (Guo et al. 2017).

    On one confidence per answer it cannot move a score across 0.5, so prefer `PlattScaling` there.

    Args:
        bounds: The lowest and highest T. They keep the fit finite when the scores separate the labels
            perfectly, or rank them backwards. ACE's authors use (0.5, 3).

    Attributes:
        temperature_: The fitted T.

    >>> TemperatureScaling().fit([0.99] * 4, [1, 1, 1, 0]).predict([0.99]).round(2).tolist()
    [0.75]
    """

    _kind = "temperature"
    _fitted = ("temperature_",)

    def __init__(self, bounds: tuple[float, float] = (0.05, 20.0)) -> None:
        self.bounds = bounds

    def _fit(self, scores: Scores, classes: Classes) -> None:
        bounds = as_vector(self.bounds, "bounds")
        if len(bounds) != 2 or not 0 < bounds[0] <= bounds[1] < np.inf:
            raise InputError(f"Expected bounds of (low, high) with 0 < low <= high, found {self.bounds!r}.")
        gaps = scores.logits - scores.logits[np.arange(len(scores)), classes, None]

        def slope(temperature: float) -> float:
            """The loss's slope in 1 / T. The loss is convex in 1 / T, so this has at most one root."""
            return float((softmax(gaps / temperature, axis=1) * gaps).sum())

        low, high = bounds
        if slope(high) >= 0:
            self.temperature_ = float(high)
        elif slope(low) <= 0:
            self.temperature_ = float(low)
        else:
            self.temperature_ = float(brentq(slope, low, high))

    def _probabilities(self, scores: Scores) -> Floats:
        return softmax(scores.logits / self.temperature_, axis=1)


class VectorScaling(Calibrator):
    """softmax(w * logits + b), with a weight and a bias for each class (Guo et al. 2017).

    It minimises the summed cross-entropy plus l2 / 2 x (|w - 1|^2 + |b|^2). The top class may change:
    `predict_proba` shows that, whereas `predict` always scores the model's original answer.

    Args:
        l2: The L2 penalty toward the identity. It keeps the fit finite on separable rows and for
            classes that the labels lack.

    Attributes:
        weights_: w, of shape (k,).
        biases_: b, of shape (k,).

    >>> VectorScaling().fit([[4.0, 0.0]] * 100, [0] * 60 + [1] * 40).predict_proba([[4.0, 0.0]]).round(2).tolist()
    [[0.6, 0.4]]
    """

    _kind = "vector"
    _fitted = ("weights_", "biases_")

    def __init__(self, l2: float = 0.1) -> None:
        self.l2 = l2

    def _fit(self, scores: Scores, classes: Classes) -> None:
        if not 0 < self.l2 < np.inf:
            raise InputError(f"Expected l2 to be above 0, found {self.l2!r}.")
        logits, truth = scores.logits, (np.arange(len(scores)), classes)

        def loss_and_gradient(change: Floats) -> tuple[float, Floats]:
            extra_weight, bias = np.split(change, 2)
            log_probabilities = log_softmax(logits * (1 + extra_weight) + bias, axis=1)
            residual = np.exp(log_probabilities)
            residual[truth] -= 1
            loss = self.l2 / 2 * change @ change - log_probabilities[truth].sum()
            gradient = np.concatenate([(residual * logits).sum(axis=0), residual.sum(axis=0)])
            return loss, gradient + self.l2 * change

        start = np.zeros(2 * logits.shape[1])
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12})
        extra_weight, self.biases_ = np.split(best.x, 2)
        self.weights_ = 1 + extra_weight

    def _probabilities(self, scores: Scores) -> Floats:
        return softmax(scores.logits * self.weights_ + self.biases_, axis=1)
