import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from rapcal_hf.calibration import (
    IsotonicCalibration,
    PlattScaling,
    SplineCalibration,
    TemperatureScaling,
    VectorScaling,
)
from rapcal_hf.errors import InputError

each_calibrator = pytest.mark.parametrize(
    "make", [TemperatureScaling, VectorScaling, SplineCalibration, PlattScaling, IsotonicCalibration]
)


def overconfident(n=600):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=n)
    return expit(2 * truth + 1), rng.random(n) < expit(truth)


def sharp_logits(n=600):
    """Logits of four classes whose true temperature is 2."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(n, 4))
    return 2 * truth, (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)


def test_temperature_by_hand():
    # Odds of 9 must become odds of 3.
    assert TemperatureScaling().fit([0.9] * 4, [1, 1, 1, 0]).temperature_ == pytest.approx(2)


def test_temperature_minimises_scikit_learns_log_loss():
    X, y = sharp_logits()
    best = minimize_scalar(lambda t: log_loss(y, softmax(X / t, axis=1)), bounds=(0.5, 5))
    assert TemperatureScaling().fit(X, y).temperature_ == pytest.approx(best.x, abs=1e-3)


@pytest.mark.parametrize(("correct", "expected"), [([0, 1], 0.5), ([1, 0], 3)])
def test_temperature_stops_at_its_bounds(correct, expected):
    assert TemperatureScaling(bounds=(0.5, 3)).fit([0.2, 0.8], correct).temperature_ == expected


def test_vector_scaling_of_a_confidence_is_logistic_regression():
    confidence, correct = overconfident()
    features = logit(confidence)[:, None]
    expected = LogisticRegression(C=np.inf, tol=1e-8).fit(features, correct).predict_proba(features)
    found = VectorScaling(l2=1e-9).fit(confidence, correct).predict_proba(confidence)
    assert found == pytest.approx(expected, abs=1e-4)


def test_vector_scaling_undoes_a_weight_and_a_bias_for_each_class():
    X, y = sharp_logits(20_000)
    distorted = X * [0.5, 1, 2, 1] + [1, 0, -2, 0]
    fitted = VectorScaling().fit(distorted, y)
    assert fitted.weights_ == pytest.approx([1, 0.5, 0.25, 0.5], rel=0.08)
    assert np.abs(fitted.predict_proba(distorted) - softmax(X / 2, axis=1)).mean() < 0.01


class Passthrough(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return X[:, 0] > 0

    def decision_function(self, X):
        return X[:, 0]


def test_platt_is_scikit_learns_sigmoid_calibration_of_the_logit():
    confidence, correct = overconfident(60)
    X = logit(confidence)[:, None]
    theirs = CalibratedClassifierCV(FrozenEstimator(Passthrough().fit(X, correct))).fit(X, correct)
    ours = PlattScaling().fit(confidence, correct)
    assert ours.predict_proba(confidence) == pytest.approx(theirs.predict_proba(X), abs=1e-4)


def test_platt_on_separable_rows_meets_its_smoothed_targets():
    fitted = PlattScaling().fit([0.2, 0.2, 0.8, 0.8, 0.8], [0, 0, 1, 1, 1])
    assert fitted.predict([0.2, 0.8]) == pytest.approx([1 / 4, 4 / 5], abs=1e-5)


def test_isotonic_by_hand():
    fitted = IsotonicCalibration().fit([0.2, 0.4, 0.6, 0.8], [0, 1, 0, 1])
    assert fitted.predict([0, 0.3, 0.5, 0.7, 1]) == pytest.approx([0, 0.25, 0.5, 0.75, 1])


def test_a_spline_of_two_knots_by_hand():
    # The cumulative gaps are -0.2/3, 0.4/3 and 0.8/3 at ranks 0, 0.5 and 1: a line of slope 1/3.
    fitted = SplineCalibration(n_knots=2).fit([0.2, 0.4, 0.6], [0, 1, 1])
    assert fitted.predict([0, 0.25, 1]) == pytest.approx(np.array([0.2, 0.25, 0.6]) + 1 / 3)


def test_the_spline_follows_a_curve_that_is_not_monotone():
    rng = np.random.default_rng(0)
    confidence, grid = rng.random(20_000), np.linspace(0.1, 0.9, 9)
    fitted = SplineCalibration().fit(confidence, rng.random(20_000) < 0.5 + 0.3 * np.cos(2 * np.pi * confidence))
    assert fitted.predict(grid) == pytest.approx(0.5 + 0.3 * np.cos(2 * np.pi * grid), abs=0.04)


def test_the_other_classes_share_what_the_answer_leaves():
    X = np.log([[0.1, 0.6, 0.3]] * 5)
    found = IsotonicCalibration().fit(X, [1, 0, 0, 2, 2]).predict_proba(X[:1])
    assert found[0] == pytest.approx([0.2, 0.2, 0.6])


@each_calibrator
def test_logits_are_calibrated_for_the_models_own_answer(make):
    X, y = sharp_logits(4000)
    fitted = make().fit(X, y)
    probabilities, confidence = fitted.predict_proba(X), fitted.predict(X)
    assert probabilities.sum(axis=1) == pytest.approx(np.ones(len(X)))
    assert confidence.tolist() == probabilities[np.arange(len(X)), X.argmax(axis=1)].tolist()
    assert np.abs(confidence - softmax(X / 2, axis=1).max(axis=1)).mean() < 0.04


@each_calibrator
def test_tied_scores_give_their_accuracy(make):
    assert make().fit([0.9] * 400, [1, 1, 1, 0] * 100).predict([0.9]) == pytest.approx([0.75], abs=0.005)


@each_calibrator
def test_separable_scores_give_a_finite_fit(make):
    low, high = make().fit([0.0, 0.1, 0.2, 0.8, 0.9, 1.0], [0, 0, 0, 1, 1, 1]).predict([0, 1])
    assert 0 <= low < 0.3
    assert 0.7 < high <= 1


@each_calibrator
def test_the_order_of_the_rows_does_not_matter(make):
    confidence, correct = overconfident()
    confidence, order = confidence.round(1), np.argsort(correct)
    expected = make().fit(confidence, correct).predict(confidence)
    assert make().fit(confidence[order], correct[order]).predict(confidence) == pytest.approx(expected, abs=1e-5)


@each_calibrator
def test_labels_of_one_class_are_rejected(make):
    with pytest.raises(InputError, match="8 correct and 0 wrong"):
        make().fit(np.linspace(0, 1, 8), np.ones(8))


@pytest.mark.parametrize(
    ("calibrator", "X", "y", "message"),
    [
        (PlattScaling(), [], [], "0 correct and 0 wrong"),
        (PlattScaling(), [[0.2], [0.8]], [0, 1], "Flatten"),
        (PlattScaling(), [[0.2, 0.8], [0.3, 0.7]], [0, 1], "found probabilities"),
        (PlattScaling(), [[0, 1], [0, np.inf]], [0, 1], "inf at position 1"),
        (PlattScaling(), [[0, 2], [0, 3]], [0, 2], "class from 0 to 1, found 2.0 at position 1"),
        (PlattScaling(), [[0, 2], [0, 3]], [0], "2 rows, found 1"),
        (SplineCalibration(), [0.2, 0.8], [0, 1], "6 knots"),
        (TemperatureScaling(bounds=(0, 3)), [0.2, 0.8], [0, 1], "bounds"),
        (VectorScaling(l2=0), [0.2, 0.8], [0, 1], "l2"),
    ],
)
def test_bad_input_is_named(calibrator, X, y, message):
    with pytest.raises(InputError, match=message):
        calibrator.fit(X, y)


def test_predict_needs_a_fit_on_the_same_kind_of_scores():
    with pytest.raises(NotFittedError):
        PlattScaling().predict([0.5])
    with pytest.raises(InputError, match="fitted on logits of 4 classes, but was given one confidence"):
        PlattScaling().fit(*sharp_logits()).predict([0.5])


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, rapcal_hf.calibration; print({'scipy', 'sklearn', 'mapie'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
