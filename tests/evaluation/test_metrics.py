import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import calibration_metrics, ece_noise_floor, reliability_curve, risk_coverage_curve


def test_figures_worked_out_by_hand():
    assert calibration_metrics([0.9, 0.8, 0.8, 0.2], [1, 1, 0, 0]) == pytest.approx(
        {
            "n": 4,
            "accuracy": 0.5,
            "mean_confidence": 0.675,
            "ece": (0.1 + 2 * 0.3 + 0.2) / 4,
            "brier": (0.01 + 0.04 + 0.64 + 0.04) / 4,
            "auroc": 3.5 / 4,
            "aurc": (0 + 1 / 3 + 1 / 3 + 1 / 2) / 4,
        }
    )


@pytest.mark.parametrize(
    ("confidence", "correct", "n_bins", "ece"),
    [
        ([0.95, 1.0], [1, 0], 10, 0.475),
        ([0.0, 0.05], [1, 0], 10, 0.475),
        ([0.29, 0.3], [1, 0], 10, 0.505),
        ([0.2, 0.8], [1, 0], 1, 0.0),
    ],
)
def test_ece_at_the_edges_of_bins(confidence, correct, n_bins, ece):
    assert calibration_metrics(confidence, correct, n_bins)["ece"] == pytest.approx(ece)


def test_tied_scores_match_scikit_learn_in_any_order():
    rng = np.random.default_rng(0)
    confidence = rng.random(500).round(1)
    correct = rng.random(500) < confidence
    metrics = calibration_metrics(confidence, correct)
    assert metrics["auroc"] == pytest.approx(roc_auc_score(correct, confidence))
    assert metrics["brier"] == pytest.approx(brier_score_loss(correct, confidence))
    order = rng.permutation(500)
    assert calibration_metrics(confidence[order], correct[order]) == metrics


def test_one_class_has_no_auroc_and_keeps_the_rest():
    metrics = calibration_metrics([0.5, 0.9], [True, True])
    assert metrics["auroc"] is None
    assert (metrics["ece"], metrics["brier"]) == pytest.approx((0.3, 0.13))


@pytest.mark.parametrize(
    ("confidence", "correct", "message"),
    [
        ([0.5, float("nan")], [1, 0], "between 0 and 1"),
        ([0.5, 1.01], [1, 0], "between 0 and 1"),
        ([0.5, 0.6], [1, "maybe"], "maybe"),
        ([0.5, 0.6], [1], "one label for each"),
        ([], [], "at least one"),
    ],
)
def test_bad_input_is_refused(confidence, correct, message):
    with pytest.raises(InputError, match=message):
        calibration_metrics(confidence, correct)


def test_noise_floor_matches_a_plain_simulation():
    rng = np.random.default_rng(0)
    confidence = rng.random(600)
    plain = [calibration_metrics(confidence, rng.random(600) < confidence)["ece"] for _ in range(500)]
    expected = {"mean": np.mean(plain), "p95": np.quantile(plain, 0.95)}
    assert ece_noise_floor(confidence) == pytest.approx(expected, rel=0.05)


def test_certain_scores_have_no_noise():
    assert ece_noise_floor([0.0, 1.0, 1.0]) == {"mean": 0, "p95": 0}


def test_reliability_curve_skips_empty_bins():
    curve = reliability_curve([0.12, 0.18, 1.0], [0, 1, 1])
    assert (curve.bin.tolist(), curve.rows.tolist(), curve.accuracy.tolist()) == ([1, 9], [2, 1], [0.5, 1])
    assert curve.confidence == pytest.approx([0.15, 1])


@pytest.mark.parametrize("correct", [[1, 1, 0, 0], [1, 0, 1, 0]])
def test_risk_coverage_keeps_tied_rows_together(correct):
    curve = risk_coverage_curve([0.9, 0.8, 0.8, 0.2], correct)
    assert (curve.threshold.tolist(), curve.coverage.tolist()) == ([0.9, 0.8, 0.2], [0.25, 0.75, 1])
    assert curve.risk == pytest.approx([0, 1 / 3, 1 / 2])
    assert curve.high[0] == pytest.approx(0.7935, abs=1e-4)  # Wilson's bound for 0 of 1
