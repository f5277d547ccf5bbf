import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import log_softmax, softmax

from rapcal_hf.calibration import SplineCalibration, conformal_sets
from rapcal_hf.calibration.batch import balanced_rule
from rapcal_hf.calibration.option_fitting import FIRST_RULES, Labelled, adapted, corrected, for_any_domain
from rapcal_hf.calibration.option_rules import OptionRules, OptionScores, calibrated, padded
from rapcal_hf.calibration.softmax import Evidence
from rapcal_hf.errors import InputError


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), width=st.integers(2, 5))
def test_the_gradient_is_the_losss(seed, width):
    rng = np.random.default_rng(seed)
    logits, evidence = rng.normal(size=(3, width)), Evidence(np.eye(width, dtype=bool)[[0, 1, 1]], rng.random(3))
    slope = approx_fprime(logits.ravel(), lambda flat: evidence.loss(flat.reshape(3, width))[0])
    assert evidence.loss(logits)[1].ravel() == pytest.approx(slope, abs=1e-4)


def biased_features(truth, rng):
    scores = 2.5 * np.eye(2)[truth] + [3, 0] + rng.normal(size=(len(truth), 2))
    states = truth[:, None] + rng.normal(size=(len(truth), 8))
    return np.hstack([scores - scores.mean(axis=1, keepdims=True), states])


@pytest.mark.parametrize("share", [0.5, 0.15, 0.85])
def test_a_bias_is_removed_without_evening_out_the_classes(share):
    rng = np.random.default_rng(0)
    truth = (rng.random(400) < share).astype(int)
    features = biased_features(truth, rng)
    chosen = balanced_rule(features, 2).logits(features).argmax(axis=1)
    assert (chosen == truth).mean() > 0.95 > (features[:, :2].argmax(axis=1) == truth).mean()


def test_few_rows_a_class_teach_the_states_nothing():
    features = np.random.default_rng(0).normal(size=(80, 30))
    assert not balanced_rule(features[:79], 20).weights[20:].any()
    assert balanced_rule(features, 20).weights[20:].any()


def test_rows_that_are_all_alike_give_finite_logits():
    features = np.tile([1.0, -1.0, 5.0, 5.0], (12, 1))
    assert np.isfinite(balanced_rule(features, 2).logits(features)).all()


def test_a_spline_keeps_the_models_choice_the_likeliest():
    rng = np.random.default_rng(0)
    logits = padded((log_softmax(3 * rng.normal(size=2 + row % 3)) for row in range(200)), 4)
    found = calibrated(SplineCalibration().fit(logits, rng.integers(2, size=200)), logits)
    assert (found.argmax(axis=1) == logits.argmax(axis=1)).all()
    assert found.sum(axis=1) == pytest.approx(1)
    assert found[::3, 2:] == pytest.approx(0)


def own_options(count, signal, rng):
    """Rows whose scores say nothing, and whose states show the right option by `signal`."""
    rows = []
    for number in range(count):
        size = 2 + number % 3
        right = int(rng.integers(size))
        states = rng.normal(size=(size, 20)) + signal * (np.arange(size) == right)[:, None]
        options = [f"{number}.{place}" for place in range(size)]
        scores = OptionScores(options, rng.normal(size=size), states.mean(axis=0), states - states.mean(axis=0))
        rows.append(Labelled(scores, [right]))
    return rows


@pytest.mark.parametrize(("signal", "low", "high"), [(1.0, 0.9, 1.0), (0.0, 0.2, 0.47)])
def test_out_of_fold_accuracy_is_that_of_new_rows(signal, low, high):
    rng = np.random.default_rng(0)
    rows, new = own_options(90, signal, rng), own_options(90, signal, rng)
    rules, out_of_fold = corrected(OptionRules(), rows, np.arange(90) % 3)
    stored = OptionRules.from_dict(rules.to_dict())
    for found, asked in (out_of_fold, rows), (stored.probabilities([row.scores for row in new]), new):
        assert low <= np.mean([[own.argmax()] == row.named for own, row in zip(found, asked, strict=True)]) <= high


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_sets_keep_their_coverage_though_the_probabilities_are_too_sure(coverage):
    rng = np.random.default_rng(0)
    logits = [rng.normal(size=3 + row % 4) for row in range(3000)]
    truth = [rng.choice(len(own), p=softmax(own)) for own in logits]
    given = [softmax(3 * own).tolist() for own in logits]
    sets = conformal_sets(given[1500:], given[:1500], truth[:1500], coverage)
    assert np.mean([right in kept for right, kept in zip(truth[1500:], sets, strict=True)]) == pytest.approx(
        coverage, abs=0.03
    )
    assert all(
        kept[0] == np.argmax(own) and max(kept) < len(own) for kept, own in zip(sets, given[1500:], strict=True)
    )


def test_sets_work_from_the_fewest_rows_that_they_ask_for():
    with pytest.raises(InputError, match="at least 11 labelled rows, found 10"):
        conformal_sets([[0.5, 0.5]], [[0.9, 0.1]] * 10, [0] * 10)
    assert conformal_sets([[0.05, 0.95]], [[0.9, 0.1]] * 11, [0] * 11) == [[1]]


@pytest.mark.parametrize(
    ("row", "truth", "coverage", "message"),
    [([0.5, 0.2], 0, 0.9, "add up to 1"), ([0.5, 0.5], 2, 0.9, "position"), ([0.5, 0.5], 0, 90, "coverage")],
)
def test_sets_reject_bad_input(row, truth, coverage, message):
    with pytest.raises(InputError, match=message):
        conformal_sets([row], [[0.9, 0.1]] * 20, [truth] * 20, coverage)


def confidence_and_accuracy(rules, rows):
    found = rules.probabilities([row.scores for row in rows])
    is_right = [[own.argmax()] == row.named for own, row in zip(found, rows, strict=True)]
    return np.array([own.max() for own in found]), np.mean(is_right)


def viewed(count, signal, rng):
    """Questions whose two views have noise of their own, and show the right option by `signal`."""
    rows = []
    for number in range(count):
        views = 1.5 * rng.normal(size=(4, 2)) + signal * np.eye(4)[:, [number % 4]]
        options = [f"{number}.{place}" for place in range(4)]
        scores = OptionScores(options, views[:, 0], np.empty(0), np.empty((4, 0)), views - views.mean(axis=0))
        rows.append(Labelled(scores, [number % 4]))
    return rows


def test_adapting_finds_that_the_model_is_guessing():
    rng = np.random.default_rng(0)
    rules, rows = for_any_domain(FIRST_RULES, viewed(200, 2, rng)), viewed(400, 0, rng)
    before, accuracy = confidence_and_accuracy(rules, rows)
    after, few = (confidence_and_accuracy(adapted(rules, [row.scores for row in rows[:n]]), rows)[0] for n in (400, 2))
    assert before.mean() > accuracy + 0.2
    assert after.mean() == pytest.approx(accuracy, abs=0.1)
    assert few == pytest.approx(before, abs=0.05)


def test_adapting_leaves_weights_that_labels_gave():
    rng = np.random.default_rng(0)
    rules, _ = corrected(FIRST_RULES, viewed(40, 2, rng), np.arange(40) % 2)
    assert adapted(rules, [row.scores for row in viewed(40, 0, rng)]).to_dict() == rules.to_dict()


@pytest.mark.parametrize("signal", [12, -12])
def test_bundled_rows_that_are_all_right_or_all_wrong_leave_a_usable_head(signal):
    rng = np.random.default_rng(0)
    rules, rows = for_any_domain(FIRST_RULES, viewed(300, signal, rng)), viewed(200, 2, rng)
    for own in rules, adapted(rules, [row.scores for row in rows]):
        found, accuracy = confidence_and_accuracy(own, rows)
        assert found.max() < 0.99
        assert found.std() > 0.01
        assert accuracy > 0.7


def test_classes_get_more_confidence_where_the_models_own_scores_tell_them_apart():
    rng = np.random.default_rng(0)
    truth, found = np.arange(300) % 3, []
    for signal in 0, 3:
        scores = signal * np.eye(3)[truth] + 0.5 * rng.normal(size=(300, 3))
        features = np.hstack([scores - scores.mean(axis=1, keepdims=True), np.eye(3)[truth] + rng.random((300, 3))])
        found.append(softmax(balanced_rule(features, 3).logits(features), axis=1).max(axis=1).mean())
    assert found[0] < 0.6 < 0.85 < found[1]


def test_a_second_reading_names_the_clusters_where_the_first_confuses_them():
    rng = np.random.default_rng(0)
    truth = np.arange(300) % 3
    scores, cloze = rng.normal(size=(300, 3)), 2 * np.eye(3)[truth] + rng.normal(size=(300, 3))
    scores += 0.3 * np.eye(3)[(truth + 1) % 3]
    features = np.hstack([scores - scores.mean(axis=1, keepdims=True), np.eye(3)[truth] + rng.random((300, 3)) / 2])
    alone, both = (balanced_rule(features, 3, own).logits(features).argmax(axis=1) for own in (None, cloze))
    assert (alone == truth).mean() < 0.4 < 0.9 < (both == truth).mean()
