import numpy as np
import pytest
from mapie.risk_control import BinaryClassificationController, control_fwer

from rapcal_hf.calibration import certify_threshold
from rapcal_hf.calibration.abstention import (
    CANDIDATES,
    FallbackTesting,
    binomial_p_values,
    budget_shares,
    gaffke_p_value,
    kept_and_wrong,
)
from rapcal_hf.errors import InputError


def calibrated(n, rng):
    confidence = rng.random(n)
    return confidence, (rng.random(n) < confidence).astype(float)


def test_p_values_by_hand():
    p_values = binomial_p_values(np.array([0, 2, 3, 3.0]), np.array([0, 0, 1, 3.0]), 0.2)
    assert p_values == pytest.approx([1, 0.64, 0.512 + 3 * 0.2 * 0.64, 1])


def test_p_values_are_those_of_mapies_controller():
    confidence, correct = calibrated(1000, np.random.default_rng(0))
    controller = BinaryClassificationController(
        lambda c: np.column_stack([1 - c, c]), "precision", 0.8, list_predict_params=CANDIDATES
    ).calibrate(confidence, correct)
    kept, wrong = kept_and_wrong(confidence, correct)
    ours, theirs = binomial_p_values(kept, wrong, 0.2)[kept > 0], controller.p_values.ravel()[kept > 0]
    # MAPIE rounds kept x error rate upward, and float noise then sometimes counts one error too many.
    assert np.isclose(ours, theirs, atol=0).mean() > 0.5
    assert (ours <= theirs + 1e-9).all()
    assert (theirs <= binomial_p_values(kept, wrong + 1, 0.2)[kept > 0] + 1e-9).all()


def test_a_pass_hands_its_level_on_and_a_failure_loses_it():
    p_values = np.array([0.01, 0.039, 0.07, 0.03, 0.02])  # They meet levels 0.02, 0.04, 0.06, 0.02, 0.02.
    assert control_fwer(p_values, 0.1, FallbackTesting(np.full(5, 0.2))).tolist() == [0, 1, 4]


@pytest.mark.parametrize("max_error", [0.001, 0.2, 0.9])
def test_the_budget_is_shared_out_exactly_once(max_error):
    assert budget_shares(max_error).sum() == pytest.approx(1)


@pytest.mark.parametrize("level", [0.7, 0.9])
@pytest.mark.parametrize(
    ("chance_right", "true_error"),
    [
        (lambda c: c - 0.001, lambda t: (1 - t) / 2 + 0.001),  # The threshold 0.6 only just fails.
        (lambda c: 0.799 + 0 * c, lambda t: 0.201),  # So does every threshold.
        (
            lambda c: np.where(c > 0.9, 0.5, 0.9),
            lambda t: 0.1 + 0.04 / (1 - min(t, 0.9)),
        ),  # The top is worst.
    ],
)
def test_the_guarantee_is_broken_no_more_often_than_stated(chance_right, true_error, level):
    rng, draws, broken = np.random.default_rng(0), 120, 0
    for _ in range(draws):
        confidence = rng.random(400)
        found = certify_threshold(confidence, rng.random(400) < chance_right(confidence), 0.2, level).threshold
        broken += found is not None and true_error(found) > 0.2
    assert broken / draws <= 1 - level


def test_it_keeps_nearly_all_that_the_truth_allows():
    confidence, correct = calibrated(20_000, np.random.default_rng(0))
    result = certify_threshold(confidence, correct, 0.2)
    assert 0.6 <= result.threshold <= 0.63
    kept = confidence >= result.threshold
    assert (result.n_kept, result.share_kept) == (kept.sum(), kept.mean())
    assert result.observed_error == pytest.approx(1 - correct[kept].mean())


def test_a_row_on_the_threshold_is_kept():
    result = certify_threshold([0.31] * 100 + [0.3] * 100, [1] * 100 + [0] * 100, 0.2)
    assert (result.threshold, result.n_kept) == (0.31, 100)
    assert "confidence >= 0.31: that keeps 50.0% of the 200 labelled answers" in str(result)


def test_scores_crowded_near_one_can_be_told_apart():
    assert certify_threshold([1.0] * 90 + [0.995] * 90, [1] * 90 + [0] * 90, 0.1).threshold == 0.996


def test_the_suggested_labels_are_enough_and_not_far_too_many():
    confidence, correct = [0.9] * 20, [1] * 18 + [0] * 2
    result = certify_threshold(confidence, correct, 0.2)
    assert result.threshold is None
    assert f"roughly {result.more_labels} more labels" in str(result)
    copies = -(-result.more_labels // 20) + 1
    assert certify_threshold(confidence * copies, correct * copies, 0.2).threshold is not None
    assert certify_threshold(confidence * (copies // 2), correct * (copies // 2), 0.2).threshold is None


def test_more_labels_are_not_promised_where_no_threshold_is_good_enough():
    result = certify_threshold([0.9] * 100, [0, 1] * 50, 0.2)
    assert (result.threshold, result.more_labels, result.share_kept) == (None, None, 0)
    assert "no sign that more labels would help" in str(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.9, 0.8], [1, 0.83], 0.2), "pseudo-labels"),
        (([], [], 0.2), "found none"),
        (([0.9], [1], 20), "max_error"),
        (([0.9], [1], 0), "max_error"),
        (([0.9], [1], 0.2, 1.0), "confidence_level"),
    ],
)
def test_bad_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        certify_threshold(*arguments)


@pytest.mark.parametrize(("kept", "wrong"), [(12, 0), (40, 0), (40, 3), (300, 40), (5000, 930)])
def test_groups_of_one_row_get_the_binomial_p_value(kept, wrong):
    found = gaffke_p_value(np.array([0.8, -0.2]), np.array([wrong, kept - wrong]), worst=0.8)
    exact = binomial_p_values(np.array([kept]), np.array([wrong]), 0.2)[0]
    assert 0.995 * exact <= found <= 1.1 * exact


def test_the_p_value_of_unequal_groups_is_that_of_random_weights():
    rng = np.random.default_rng(0)
    kept = rng.integers(1, 9, 40)
    excess = rng.binomial(kept, 0.08) - 0.2 * kept
    drawn = np.mean(rng.exponential(size=(100_000, 41)) @ np.append(excess, 6.4) >= 0)
    assert 0.01 < drawn < 0.3
    assert gaffke_p_value(excess, np.ones(40), worst=6.4) == pytest.approx(drawn, rel=0.06)


def test_copies_in_a_group_are_worth_one_row():
    confidence, correct = calibrated(400, np.random.default_rng(0))
    copies = certify_threshold(np.tile(confidence, 7), np.tile(correct, 7), 0.2, groups=np.tile(np.arange(400), 7))
    assert copies.threshold == certify_threshold(confidence, correct, 0.2).threshold is not None
    assert (copies.n, copies.n_groups) == (2800, 400)


def test_the_guarantee_holds_where_whole_groups_fail_and_needs_the_groups_for_it():
    rng, broken = np.random.default_rng(0), np.zeros(2)
    for _ in range(40):
        group = np.repeat(np.arange(30), rng.integers(10, 21, 30))
        correct = (rng.random(30) > 0.21)[group]
        for column, groups in enumerate((group, None)):
            found = certify_threshold(np.full(len(group), 0.9), correct, 0.2, groups=groups)
            broken[column] += found.threshold is not None
    assert broken[0] <= 4 < broken[1]


def test_the_labels_suggested_for_groups_are_enough():
    confidence, correct, group = np.full(60, 0.9), np.arange(60) >= 3, np.arange(60) // 3
    copies = -(-certify_threshold(confidence, correct, 0.2, groups=group).more_labels // 60) + 1
    groups = np.arange(60 * copies) // 3
    assert certify_threshold(np.tile(confidence, copies), np.tile(correct, copies), 0.2, groups=groups).threshold == 0


def test_a_known_largest_group_is_allowed_for_although_the_sample_has_none():
    assert certify_threshold([0.9] * 100, [1] * 100, 0.2).threshold == 0
    assert certify_threshold([0.9] * 100, [1] * 100, 0.2, largest_group=20).threshold is None
    assert certify_threshold([0.9] * 400, [1] * 400, 0.2, largest_group=20).threshold == 0
