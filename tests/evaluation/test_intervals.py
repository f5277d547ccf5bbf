import numpy as np
import pytest
from scipy.stats import binomtest

from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import (
    bootstrap_intervals,
    calibration_metrics,
    paired_bootstrap,
    reliability_curve,
    risk_coverage_curve,
)
from rapcal_hf.evaluation.intervals import wilson_interval
from rapcal_hf.evaluation.metrics import Tally


@pytest.fixture
def scored():
    rng = np.random.default_rng(0)
    confidence = rng.random(400).round(2)
    return confidence, (rng.random(400) < confidence).astype(float)


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_wilson_interval_matches_scipy(hits):
    expected = binomtest(hits, 20).proportion_ci(0.9, method="wilson")
    assert [float(bound) for bound in wilson_interval(hits, 20, 0.9)] == pytest.approx(list(expected))


def test_weights_count_as_repeated_rows(scored):
    weights = np.random.default_rng(1).poisson(1, 400)
    repeated = calibration_metrics(*(np.repeat(column, weights) for column in scored))
    assert {"n": weights.sum(), **Tally(*scored).metrics(weights.astype(float))} == pytest.approx(repeated)


def test_brier_interval_has_the_width_that_theory_gives(scored):
    confidence, correct = scored
    low, high = bootstrap_intervals(confidence, correct)["brier"]
    assert high - low == pytest.approx(2 * 1.96 * np.std((confidence - correct) ** 2) / 20, rel=0.1)


def test_each_interval_holds_its_estimate(scored):
    metrics = calibration_metrics(*scored, n_bins=50)
    for figure, (low, high) in bootstrap_intervals(*scored, n_bins=50, n_resamples=200).items():
        assert low < metrics[figure] < high


def test_shuffling_rows_changes_no_interval(scored):
    confidence, correct = scored
    other = np.random.default_rng(1).random(400)
    order = np.random.default_rng(2).permutation(400)
    for measure, columns in (bootstrap_intervals, scored), (paired_bootstrap, (confidence, other, correct)):
        assert measure(*(column[order] for column in columns), n_resamples=50) == measure(*columns, n_resamples=50)


def test_a_score_does_not_differ_from_itself(scored):
    confidence, correct = scored
    for paired in paired_bootstrap(confidence, confidence, correct, n_resamples=20).values():
        assert paired == {"difference": 0, "interval": (0, 0)}


def test_pairing_finds_a_difference_that_separate_intervals_hide(scored):
    confidence, correct = scored
    nudged = 0.98 * confidence + 0.02 * correct
    brier = paired_bootstrap(nudged, confidence, correct, n_resamples=200)["brier"]
    assert brier["difference"] == pytest.approx((0.98**2 - 1) * np.mean((confidence - correct) ** 2))
    assert brier["interval"][1] < 0
    assert bootstrap_intervals(nudged, correct)["brier"][1] > bootstrap_intervals(confidence, correct)["brier"][0]


def test_one_class_has_no_auroc_interval():
    assert bootstrap_intervals([0.2, 0.9], [0, 0], n_resamples=10)["auroc"] is None
    assert paired_bootstrap([0.2, 0.9], [0.3, 0.4], [0, 0], n_resamples=10)["auroc"] is None


@pytest.mark.parametrize("setting", [{"level": 95}, {"n_resamples": 1}, {"seed": -1}, {"groups": ["too few"]}])
def test_bad_settings_are_refused(scored, setting):
    with pytest.raises(InputError, match="Expected"):
        bootstrap_intervals(*scored, **setting)


def test_copies_in_a_group_narrow_no_interval(scored):
    copies, groups = [np.tile(column, 9) for column in scored], np.tile(np.arange(400), 9)
    once, grouped = bootstrap_intervals(*scored), bootstrap_intervals(*copies, groups=groups)
    for figure, (low, high) in once.items():
        assert np.ptp(grouped[figure]) == pytest.approx(high - low, rel=0.15)
    for curve in (reliability_curve, risk_coverage_curve):
        assert curve(*copies, groups=groups).high == pytest.approx(curve(*scored).high)


def test_shuffling_grouped_rows_changes_no_interval(scored):
    groups = np.array([None if index % 3 else f"passage {index % 50}" for index in range(400)])
    order = np.random.default_rng(2).permutation(400)
    shuffled = bootstrap_intervals(*(column[order] for column in scored), groups=groups[order], n_resamples=50)
    for figure, interval in bootstrap_intervals(*scored, groups=groups, n_resamples=50).items():
        assert shuffled[figure] == pytest.approx(interval)


def test_one_group_gives_no_interval_that_passes_for_certainty(scored):
    intervals = bootstrap_intervals(*scored, groups=["one"] * 400)
    assert intervals["brier"] is None
    assert np.ptp(intervals["accuracy"]) > 0.8
