"""Without labels, a head's level leaves the untrained score only as far as is safe."""

import copy

import numpy as np
import pytest
from scipy.special import expit, logit

from rapcal_hf import CalibrationHead, RankPushConfig, RankPushTrainer, workflows
from rapcal_hf.calibration.safe_shift import LogitMap, bounded_accuracy, shrunk_accuracy
from rapcal_hf.modeling.opening import scorer_of
from rapcal_hf.teachers.weighting import Trial, Votes, combined

QUIET = {"disable_tqdm": True, "save_strategy": "no", "max_steps": 1}


def domain(topic, mean, bias, count=400, seed=0):
    """The logits of the raw confidences lie around `mean`, and the true ones are `bias` higher."""
    draw = np.random.default_rng(seed)
    raw = expit(draw.normal(mean, 1.5, count))
    truth = expit(logit(raw) + bias)
    rows = [
        {
            "question": f"What is {topic} {draw.integers(10**8, 10**9)}?",
            "raw_confidence": raw[n],
            "correct": draw.random() < truth[n],
        }
        for n in range(count)
    ]
    return rows, raw, truth


def excess(confidence, truth):
    """The expected Brier score above that of the true probabilities, in points."""
    return 100 * np.square(confidence - truth).mean()


@pytest.fixture(scope="module")
def easy_source():
    return workflows.fit(domain("a capital", 0.3, bias=1.0, count=1000)[0], **QUIET)


@pytest.mark.parametrize("count", [20, 400])
@pytest.mark.parametrize("as_column", [False, True])
@pytest.mark.parametrize("mean", [-0.7, 0.8])  # A harder domain may also look easier.
def test_an_easy_sources_bias_is_not_carried_to_a_harder_domain(easy_source, count, as_column, mean):
    rows, raw, truth = domain("the lyric of song", mean, bias=-0.3, seed=1)
    assert excess(np.array(easy_source.score(rows)), truth) > excess(raw, truth) + 3
    if as_column:
        head = workflows.adapt(workflows.score(rows[:count], model=easy_source), **QUIET)
    else:
        head = workflows.adapt(rows[:count], source=easy_source, **QUIET)
    assert excess(np.array(head.score(rows)), truth) < excess(raw, truth) + 0.5


def test_rows_like_the_sources_own_leave_it_as_it_is(easy_source):
    rows, *_ = domain("a capital", 0.3, bias=1.0, seed=2)
    assert workflows.adapt(rows, source=easy_source, **QUIET).score(rows) == pytest.approx(easy_source.score(rows))


def test_adapting_twice_to_one_domain_is_adapting_once(easy_source):
    rows, *_ = domain("the lyric of song", -0.7, bias=-0.3, seed=1)
    once = workflows.adapt(rows, source=easy_source, **QUIET)
    assert workflows.adapt(rows, source=once, **QUIET).score(rows) == pytest.approx(once.score(rows))


def test_a_source_that_holds_the_head_being_trained_is_not_reset_with_it(easy_source):
    rows, head = domain("a capital", 0.3, bias=1.0, seed=2)[0], copy.deepcopy(easy_source)
    adapted = workflows.adapt(rows, model=head, source=scorer_of(head), **QUIET)
    assert adapted.score(rows) == pytest.approx(easy_source.score(rows))


def test_adapt_resumes_a_trainers_copy_and_its_card_says_what_it_is(easy_source, tmp_path):
    rows, settings = domain("a song", -0.7, bias=-0.3, count=30)[0], {"disable_tqdm": True, "max_steps": 2}
    args, source = RankPushConfig(str(tmp_path), **settings), copy.deepcopy(easy_source)
    trainer = RankPushTrainer(copy.deepcopy(easy_source), args, train_dataset=rows, source=source)
    source.correction += 1  # The trainer has taken what it needs.
    trainer.train()
    trainer.save_model()
    workflows.adapt(rows, source=easy_source, out=tmp_path, **settings)
    head, card = CalibrationHead.from_pretrained(tmp_path), (tmp_path / "README.md").read_text()
    assert head.fingerprint == trainer.head.fingerprint
    assert not head.correction.any()
    assert f"a copy of those of its source, the head `{easy_source.fingerprint}`" in card
    assert f"a shift of {head.config.shift:.2f} and a temperature of {head.config.temperature:.2f}" in card


@pytest.mark.parametrize("is_left_out", [False, True])
def test_a_weak_source_marks_the_head_unless_a_teacher_had_a_say(easy_source, is_left_out):
    def teacher(rows):
        return [is_left_out or row["raw_confidence"] > 0.5 for row in rows]

    source = copy.deepcopy(easy_source)
    source.config.training["held_out"]["brier"] = 0.9
    head = workflows.adapt(domain("a song", 0, bias=0, count=30)[0], source=source, teachers=teacher, **QUIET)
    assert ("weak_source" in head.config.training) == is_left_out


def test_a_model_that_is_far_too_sure_everywhere_is_corrected_in_full():
    source = workflows.fit(domain("a capital", 2, bias=-2.0, count=1000)[0], **QUIET)
    rows, raw, truth = domain("the lyric of song", 1.5, bias=-2.0, seed=1)
    assert excess(np.array(workflows.adapt(rows, source=source, **QUIET).score(rows)), truth) < excess(raw, truth) / 20


def test_an_untrained_score_near_zero_does_not_pull_the_head_down():
    source = workflows.fit(domain("a capital", -6, bias=4.5, count=1000)[0], **QUIET)
    rows, _, truth = domain("the lyric of song", -6, bias=4.5, seed=1)
    assert excess(np.array(workflows.adapt(rows, source=source, **QUIET).score(rows)), truth) < 0.3


def test_rows_that_all_lie_under_the_threshold_are_not_all_taken_for_wrong():
    assert bounded_accuracy(np.linspace(0.4, 0.6, 200), 0.9, untrained=0.8) == pytest.approx(0.25)


def test_calibrate_leaves_a_fitted_head_alone_on_too_few_rows_to_tell_a_shift(easy_source, tmp_path):
    easy_source.save_pretrained(tmp_path)
    rows = [{"raw_confidence": row["raw_confidence"]} for row in domain("a capital", 0.3, 1.0, 60, seed=2)[0]]
    head = workflows.calibrate(rows, model=tmp_path)
    assert head.fingerprint == easy_source.fingerprint
    assert "fell short of the 100" in head.verdict.learned[-1]


def test_a_teacher_of_few_rows_corrects_its_source_and_does_not_replace_it():
    source = workflows.fit(domain("a capital", 0, bias=-2.5, count=1000)[0], **QUIET)
    rows, _, truth = domain("a capital", 0, bias=-2.5, seed=1)
    verdicts = {row["question"]: bool(row["correct"]) for row in rows}
    head = workflows.adapt(rows[:60], source=source, teachers=lambda own: [verdicts[own[0]["question"]]], **QUIET)
    assert head.weight.equal(source.weight)
    assert head.correction.any()
    assert excess(np.array(head.score(rows)), truth) < 1


@pytest.mark.parametrize("seed", range(50))
def test_the_estimates_lie_between_the_untrained_score_and_the_sources(seed):
    draw = np.random.default_rng(seed)
    confidence, untrained, trust = draw.beta(*draw.uniform(0.3, 5, 2), 50), draw.random(), draw.random()
    low, high = sorted((untrained, confidence.mean()))
    bounded = bounded_accuracy(confidence, None, untrained)
    for estimate in bounded, shrunk_accuracy(confidence, None, untrained, trust):
        assert low - 1e-9 <= estimate <= high + 1e-9
    # Whatever the truth within the assumed error of the source's estimate, the move does no harm.
    for truth in confidence.mean() + np.linspace(-min(0.25, untrained), 0.12, 20):
        assert abs(bounded - truth) <= abs(untrained - truth) + 1e-9
    moved = LogitMap.to_mean(confidence, untrained, draw.uniform(0.5, 2)).apply(confidence)
    assert moved.mean() == pytest.approx(untrained, abs=1e-4)
    assert (np.diff(moved[np.argsort(confidence)]) >= 0).all()


@pytest.mark.parametrize("has_source", [False, True])
def test_a_guessing_model_that_was_strong_on_the_source_leaves_a_say_to_the_student(has_source):
    labels, prior = np.arange(40) % 2.0, np.array([0.1, 0.9, 0.5, 0.5])
    trial = Trial(labels, np.full(40, 0.5), {0: Votes(labels, 0.9 * labels)} if has_source else {})
    votes = Votes(np.array([0.0, 0, 1, 0]), np.array([0.0, 0, 0.8, 0]))
    targets, _ = combined({0: votes}, prior if has_source else None, trial, prior)
    assert targets[0] < targets[1] < targets[2]
    assert targets.mean() == pytest.approx(votes.confidences.mean())
