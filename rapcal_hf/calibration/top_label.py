"""Calibrators that map the answer's confidence alone: Platt scaling, isotonic regression and the spline."""

from abc import abstractmethod

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from rapcal_hf.calibration.base import Calibrator, Classes, Scores, clipped_logit
from rapcal_hf.core.checks import Floats, check_count
from rapcal_hf.errors import InputError


class _TopLabelCalibrator(Calibrator):
    """Maps the top class's probability. The other classes share the remainder in their original proportions."""

    def _fit(self, scores: Scores, classes: Classes) -> None:
        self._fit_map(scores.confidence, (classes == scores.answer).astype(float))

    def _probabilities(self, scores: Scores) -> Floats:
        confidence = self._map(scores.confidence)[:, None]
        is_answer = np.arange(scores.logits.shape[1]) == scores.answer[:, None]
        others = softmax(np.where(is_answer, -np.inf, scores.logits), axis=1)
        return np.where(is_answer, confidence, (1 - confidence) * others)

    @abstractmethod
    def _fit_map(self, confidence: Floats, correct: Floats) -> None: ...

    @abstractmethod
    def _map(self, confidence: Floats) -> Floats: ...


class PlattScaling(_TopLabelCalibrator):
    """sigmoid(a x logit(c) + b), fitted by cross-entropy (Platt 1999).

    With C correct and W wrong rows the targets are (C + 1) / (C + 2) and 1 / (W + 2), not 1 and 0, which keeps
    the fit finite on separable rows.

    Attributes:
        slope_: a.
        intercept_: b.

    >>> calibrator = PlattScaling().fit([0.6] * 4 + [0.99] * 4, [1, 0, 0, 0, 1, 1, 1, 0])
    >>> calibrator.predict([0.6, 0.99]).round(2).tolist()
    [0.33, 0.67]
    """

    _kind = "platt"
    _fitted = ("slope_", "intercept_")

    def _fit_map(self, confidence: Floats, correct: Floats) -> None:
        n_correct, n_wrong = correct.sum(), (1 - correct).sum()
        targets = np.where(correct, (n_correct + 1) / (n_correct + 2), 1 / (n_wrong + 2))
        logits = clipped_logit(confidence)
        centre, spread = logits.mean(), logits.std()
        scale = 1 / spread if spread > 1e-9 else 0.0  # Tied scores tell nothing about a slope.
        # A soft target is one correct and one wrong copy of the row, weighted.
        model = LogisticRegression(C=np.inf, tol=1e-8, max_iter=1000).fit(
            np.tile((logits - centre) * scale, 2)[:, None],
            np.repeat([1, 0], len(logits)),
            sample_weight=np.concatenate([targets, 1 - targets]),
        )
        self.slope_ = float(model.coef_[0, 0] * scale)
        self.intercept_ = float(model.intercept_[0] - self.slope_ * centre)

    def _map(self, confidence: Floats) -> Floats:
        return expit(self.slope_ * clipped_logit(confidence) + self.intercept_)


class _InterpolatedCalibrator(_TopLabelCalibrator):
    """A map that is linear between the fitted points, and constant beyond them."""

    _fitted = ("confidences_", "calibrated_")
    confidences_: Floats
    calibrated_: Floats

    def _map(self, confidence: Floats) -> Floats:
        return np.clip(np.interp(confidence, self.confidences_, self.calibrated_), 0, 1)


class IsotonicCalibration(_InterpolatedCalibrator):
    """The non-decreasing map with the least squared error. It can return exactly 0 or 1.

    Attributes:
        confidences_: The points of the map, in ascending order.
        calibrated_: Its value at each.

    >>> IsotonicCalibration().fit([0.2, 0.4, 0.6, 0.8], [0, 1, 0, 1]).predict([0.2, 0.5, 0.8]).tolist()
    [0.0, 0.5, 1.0]
    """

    _kind = "isotonic"

    def _fit_map(self, confidence: Floats, correct: Floats) -> None:
        model = IsotonicRegression().fit(confidence, correct)
        self.confidences_, self.calibrated_ = model.X_thresholds_, model.y_thresholds_


class SplineCalibration(_InterpolatedCalibrator):
    """The slope of a spline through the cumulative calibration error (Gupta et al. 2021).

    With the rows sorted by confidence, a natural cubic spline S is fitted to sum(correct - c) / n as a
    function of the rank u in [0, 1]. A row's calibrated value is c + S'(u). The map need not be monotone.

    Args:
        n_knots: The number of evenly spaced knots, both ends included.

    Attributes:
        confidences_: The distinct confidences that `fit` saw, in ascending order.
        calibrated_: The map's value at each, before it is clipped to [0, 1].

    >>> SplineCalibration().fit([0.9] * 100, [1] * 60 + [0] * 40).predict([0.9]).round(2).tolist()
    [0.6]
    """

    _kind = "spline"

    def __init__(self, n_knots: int = 6) -> None:
        self.n_knots = n_knots

    def _fit_map(self, confidence: Floats, correct: Floats) -> None:
        check_count(self.n_knots, "n_knots", least=2)
        n = len(confidence)
        if n < self.n_knots:
            raise InputError(
                f"A spline of {self.n_knots} knots needs at least as many rows, found {n}. "
                "Label more rows, or use PlattScaling."
            )
        distinct, group, sizes = np.unique(confidence, return_inverse=True, return_counts=True)
        # Tied rows share their mean label, so that the order of the rows cannot matter.
        gaps = np.repeat(np.bincount(group, correct) / sizes - distinct, sizes)
        ranks = np.linspace(0, 1, n)
        basis = CubicSpline(np.linspace(0, 1, self.n_knots), np.eye(self.n_knots), bc_type="natural")
        heights = np.linalg.lstsq(basis(ranks), np.cumsum(gaps) / n)[0]
        slopes = np.bincount(np.sort(group), basis(ranks, 1) @ heights) / sizes
        self.confidences_, self.calibrated_ = distinct, distinct + slopes
