import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone

from rapcal_hf.calibration import (
    AdaptiveCalibratorEnsemble,
    IsotonicCalibration,
    PlattScaling,
    TemperatureScaling,
)
from rapcal_hf.calibration.ace import hard_rows
from rapcal_hf.errors import InputError

# Every score is 0.6 and half of the answers are right, so the two calibrators return 1/2 and 1/11.
TIED = [0.6] * 40, [0, 1] * 20


def tied_ensemble(**settings):
    return AdaptiveCalibratorEnsemble(IsotonicCalibration(), **settings).fit(*TIED)


@pytest.mark.parametrize(("n_right", "n_wrong", "expected"), [(80, 29, (2, 29)), (7, 7, (7, 70)), (3, 90, (3, 30))])
def test_the_hard_set_keeps_the_rarer_outcome_whole(n_right, n_wrong, expected):
    is_right = np.arange(n_right + n_wrong) < n_right
    rows = hard_rows(is_right, 0.1, seed=0)
    assert (is_right[rows].sum(), (~is_right[rows]).sum()) == expected
    assert set(np.flatnonzero(is_right == (n_right <= n_wrong))) <= set(rows)


@pytest.mark.parametrize(
    ("settings", "target", "expected"),
    [
        ({}, 0.6, 1 / 2),
        ({}, 0.3, 1 / 4 + 1 / 22),
        ({}, 0.9, 1 / 2),
        ({"extrapolate": True}, 0.9, 3 / 4 - 1 / 22),
        ({"alpha": 0}, 0.9, 1 / 11),
        ({"alpha": 5}, 0.9, 1),
        ({"mix": "logits"}, 0.3, 1 / (1 + 10**0.5)),
    ],
)
def test_the_mix_by_hand(settings, target, expected):
    assert tied_ensemble(**settings).predict([target] * 50) == pytest.approx([expected] * 50)


def test_a_surer_target_gets_no_certainty():
    rng = np.random.default_rng(0)
    source, target = rng.beta(1, 3, 500), rng.beta(3, 2, 500)
    rows = source, rng.random(500) < source**0.5
    capped, papers = (
        AdaptiveCalibratorEnsemble(PlattScaling(), **form).fit(*rows).adapt(target).predict(target)
        for form in ({}, {"extrapolate": True})
    )
    assert capped == pytest.approx(PlattScaling().fit(*rows).predict(target))
    assert capped.max() < papers.max() == 1


def test_temperature_scaling_is_mixed_as_logits():
    rng = np.random.default_rng(0)
    X = 2 * rng.normal(size=(400, 5))
    ace = AdaptiveCalibratorEnsemble(TemperatureScaling()).fit(X, (X + rng.gumbel(size=X.shape)).argmax(axis=1))
    target = X / 2
    alpha = softmax(target, axis=1).max(axis=1).mean() / softmax(X, axis=1).max(axis=1).mean()
    mixed = alpha * target / ace.original_.temperature_ + (1 - alpha) * target / ace.hard_.temperature_
    assert ace.hard_.temperature_ > ace.original_.temperature_
    assert ace.predict_proba(target) == pytest.approx(softmax(mixed, axis=1))


def test_after_adapt_a_row_does_not_depend_on_its_batch(caplog):
    ace = tied_ensemble().adapt([0.3] * 50)
    assert ace.alpha_ == pytest.approx(0.5)
    assert ace.predict([0.9]) == pytest.approx([1 / 4 + 1 / 22])
    assert not caplog.text
    assert ace.fit(*TIED).alpha_ is None


def test_a_weight_from_a_few_rows_is_warned_of(caplog):
    tied_ensemble().predict([0.9, 0.8])
    assert "only 2 rows" in caplog.text


def test_it_clones_and_leaves_its_calibrator_unfitted():
    inner = TemperatureScaling()
    ace = AdaptiveCalibratorEnsemble(inner).fit(*TIED)
    assert not hasattr(inner, "temperature_")
    assert clone(ace).set_params(calibrator__bounds=(2, 2)).fit(*TIED).hard_.temperature_ == 2


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({}, ([0.6] * 29, [1] * 20 + [0] * 9), "at least 10 wrong answers"),
        ({}, ([0.0] * 40, [0, 1] * 20), "every confidence is 0"),
        ({"calibrator": PlattScaling}, TIED, "such as PlattScaling"),
        ({"mix": "sum"}, TIED, "mix"),
        ({"alpha": -1}, TIED, "alpha"),
        ({"hard_ratio": 0}, TIED, "hard_ratio"),
    ],
)
def test_bad_input_is_named(settings, rows, message):
    with pytest.raises(InputError, match=message):
        AdaptiveCalibratorEnsemble(**{"calibrator": PlattScaling(), **settings}).fit(*rows)
