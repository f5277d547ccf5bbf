"""A fit chooses its penalties, and its head falls back towards the likelihood on rows unlike its own."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.fitting import standardise_on
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.training import cross_validation
from rapcal_hf.training.em import EMCalibrationConfig, EMCalibrationTrainer
from rapcal_hf.training.examples import Examples
from rapcal_hf.training.rank_push import RankPushConfig, RankPushTrainer

WIDTH, RESTATES, STATES = 32, 5, 8


class NoBackend:
    name, provides = "backbone", frozenset({"token_probs", "distributions", "states"})

    def digest(self):
        return self.name


def domain(name, count=400, seed=0, signal=2.0, bias=0.0, axes=slice(0, 6)):
    """States vary along `axes`, and the first of them adds `signal` times itself to the true logit."""
    draw = np.random.default_rng(seed)
    features = np.zeros((count, STATES + WIDTH), dtype=np.float32)
    features[:, 0], features[:, RESTATES] = draw.normal(size=count), draw.random(count) < 0.15
    latent = draw.normal(size=(count, 6))
    basis = np.linalg.qr(np.random.default_rng(99).normal(size=(WIDTH, WIDTH)))[0]
    features[:, STATES:] = latent @ basis[axes] + 0.1 * draw.normal(size=(count, WIDTH))
    truth = expit(features[:, 0] + bias - 4 * features[:, RESTATES] + signal * features[:, STATES:] @ basis[0])
    rows = [
        {"question": f"{name} {n}?", "prediction": "a", "correct": bool(draw.random() < p)}
        for n, p in enumerate(truth)
    ]
    return Examples(Table(rows, name), features, np.ones(count))


def joined(*parts):
    features = np.concatenate([part.features for part in parts])
    return Examples(Table.concat(part.table for part in parts), features, np.ones(len(features)))


@pytest.fixture
def start(tmp_path):
    def trainer(examples, **settings):
        args = EMCalibrationConfig(tmp_path / "run", disable_tqdm=True, save_strategy="no", max_steps=1, **settings)
        args.head_learning_rate = settings.get("head_learning_rate", 0.0)
        head = CalibrationHead(HeadConfig.for_backbone("linear", 3, lambda _: WIDTH))
        made = EMCalibrationTrainer(HeadScorer(head, NoBackend()), args, train_dataset=examples)
        made.train()
        return made

    return trainer


def chosen(trainer, name):
    return trainer.head.config.training["settings"][name]


def brier(confidence, examples):
    return np.square(confidence - [row["correct"] for row in examples.table]).mean()


@pytest.mark.parametrize(
    ("question", "answer", "restates"),
    [
        ("What do hydrocarbons consist of?", "Hydrocarbons", True),
        ("Where was the Deaf School founded?", "the Deaf School", True),
        ("Where was J. K. Rowling born?", "J. K. Rowling", True),
        ("Who produces the Chevrolet Trax?", "Chevrolet", False),
        ("What is the University of Århus named after?", "Århus", False),
        ("Is it longer or shorter?", "shorter", False),
        ("Which is largest: star, galaxy, moon?", "galaxy", False),
        ("Tea costs three coins. What is sold?", "tea", False),
        ("What is the capital of Mexico?", "Mexico City", False),
        ("What is the", "the", False),
        ("", "", False),
    ],
)
def test_what_counts_as_restating_the_question(question, answer, restates):
    assert Task.named("short").text_statistics["restates_question"](question, answer) == restates


def test_states_are_held_back_as_far_as_they_say_nothing_unless_a_penalty_is_given(start):
    assert chosen(start(domain("a", signal=0)), "l2_states") > 10 * chosen(start(domain("a")), "l2_states")
    trainer = start(domain("a"), l2_states=4000, l2_statistics=25)
    assert trainer.head.prior_scale[[0, -2]].tolist() == pytest.approx([0.2, 4000**-0.5])


def test_rows_of_one_group_do_not_vouch_for_each_other(start):
    few = domain("a", count=40, signal=0)
    few.features[:, STATES:] = np.random.default_rng(0).normal(size=(40, WIDTH))
    copies = few.select(list(range(40)) * 8)
    found = [
        chosen(
            start(copies.with_rows({**row, "question": f"{n}?", **more(n)} for n, row in enumerate(copies.table))),
            "l2_states",
        )
        for more in (lambda n: {}, lambda n: {"group": str(n % 40)})
    ]
    assert found[1] > 10 * found[0]


def test_a_sample_of_many_rows_chooses_the_penalties_and_all_are_learned_from(start, monkeypatch):
    monkeypatch.setattr(cross_validation, "_MOST_ROWS", 150)
    sampled = start(domain("a"))
    whole = start(domain("a"), **{name: chosen(sampled, name) for name in ("l2_states", "l2_statistics")})
    assert sampled.head.weight.tolist() == pytest.approx(whole.head.weight.tolist(), abs=1e-2)


def test_the_choice_moves_smoothly_between_two_candidates_that_do_equally_well():
    below, above = (cross_validation._best_of([1000, 100], {1000: 50 + d, 100: 50}.get) for d in (-0.01, 0.01))
    assert (below, above) == pytest.approx((316, 316), rel=0.01)


def test_a_head_keeps_its_gain_at_home_and_falls_back_abroad(start):
    falling, plain = (start(domain("a"), trust_elsewhere=trust).head for trust in (None, 1))
    assert plain.fallback is None
    home, abroad = domain("a", seed=1), domain("b", 1000, seed=2, signal=0, axes=[0, 10, 11, 12, 13, 14])
    assert brier(falling.predict(home.features), home) < brier(expit(home.features[:, 0]), home) - 0.05
    likelihood = expit(abroad.features[:, 0])
    assert brier(falling.predict(abroad.features), abroad) < brier(likelihood, abroad)
    assert brier(plain.predict(abroad.features), abroad) > brier(likelihood, abroad)
    weight = (plain.weight * plain.prior_scale)[RESTATES].item() / plain.spread[RESTATES].item()
    assert weight < -2
    cautious = expit(
        abroad.features[:, 0] + 0.6 * weight * (abroad.features[:, RESTATES] - plain.mean[RESTATES].item())
    )
    mixture = 0.4 * plain.predict(abroad.features) + 0.6 * cautious
    assert falling.predict(abroad.features) == pytest.approx(mixture, abs=1e-5)


def test_a_likelihood_that_is_far_too_sure_is_not_fallen_back_to(start):
    assert start(domain("a", bias=-2.5, signal=0)).head.fallback is None


def test_a_likelihood_near_zero_is_not_fallen_back_to(start):
    after_reasoning = domain("a", bias=-1, signal=0)
    after_reasoning.features[:, 0] -= 15
    assert start(after_reasoning).head.fallback is None


def test_domains_that_disagree_lower_the_trust_and_raise_the_penalty_of_a_head_for_elsewhere(start):
    def both(signal):
        return joined(domain("a", 200), domain("b", 200, seed=1, signal=signal))

    assert chosen(start(both(-1)), "trust_elsewhere") < 0.4 < chosen(start(both(2)), "trust_elsewhere")
    for_elsewhere = start(both(0), expect_shift=True)
    assert chosen(for_elsewhere, "l2_states") > 2 * chosen(start(both(0)), "l2_states")
    assert for_elsewhere.head.fallback.trust.tolist() == pytest.approx(
        [chosen(for_elsewhere, "trust_elsewhere")] * 2, abs=1e-3
    )


@pytest.mark.parametrize("expect_shift", [False, True])
def test_a_saved_head_falls_back_as_it_did_and_its_threshold_is_for_unfamiliar_rows(start, tmp_path, expect_shift):
    trainer = start(source := domain("a"), expect_shift=expect_shift)
    trainer.head.save_pretrained(tmp_path / "head")
    loaded, rows = CalibrationHead.from_pretrained(tmp_path / "head"), domain("b", axes=slice(3, 9)).features
    assert loaded.predict(rows).tolist() == trainer.head.predict(rows).tolist()
    loaded.fallback.trust.fill_(0.4)
    above = (loaded.predict(source.features) > loaded.config.atc_threshold).mean()
    assert above == pytest.approx(np.mean([row["correct"] for row in source.table]), abs=0.003)


def test_steps_do_not_grow_the_weights_to_undo_the_fallback(start):
    solved, stepped = (start(domain("a"), expect_shift=True, head_learning_rate=rate).head for rate in (0.0, 0.5))
    assert stepped.fingerprint == solved.fingerprint


def test_a_model_that_is_nearly_always_right_is_not_believed_elsewhere(start):
    easy, hard = domain("a", 600, bias=5, signal=0), domain("b", seed=1, signal=0)
    head = start(easy, expect_shift=True).head
    assert 0.9 < np.mean([row["correct"] for row in easy.table]) < 0.97
    assert brier(head.predict(hard.features), hard) < brier(expit(hard.features[:, 0]), hard) + 0.03


def adapted(source, examples, folder, **settings):
    args = RankPushConfig(folder, disable_tqdm=True, save_strategy="no", **settings)
    target, source = CalibrationHead(HeadConfig.for_backbone("linear", 3, lambda _: WIDTH)), source.head
    scorers = [HeadScorer(head, NoBackend()) for head in (target, source)]
    RankPushTrainer(scorers[0], args, train_dataset=examples, source=scorers[1]).train()
    return target


def test_adapting_keeps_the_ranking_of_a_corrected_source_and_survives_saving(start, tmp_path):
    source, abroad = start(domain("a")), domain("b", 30, seed=2, axes=slice(3, 9))
    source.head.correction += torch.linspace(-0.2, 0.2, len(source.head.correction))
    adapted(source, abroad, tmp_path / "adapted", pivot=0.3).save_pretrained(tmp_path / "head")
    head, unseen = CalibrationHead.from_pretrained(tmp_path / "head"), domain("b", seed=3, axes=slice(3, 9)).features
    slope, _ = np.polyfit(*(one.predict(unseen, logits=True) for one in (source.head, head)), 1)
    assert slope == pytest.approx(0.8, abs=1e-4)
    assert np.corrcoef(*(one.predict(unseen, logits=True) for one in (source.head, head)))[0, 1] > 1 - 1e-6
    assert head.predict(abroad.features).mean() == pytest.approx(0.3, abs=1e-4)
    assert head.record.has_seen(source.examples.table[0])


def test_a_setting_of_the_rank_push_trains_a_new_head(start, tmp_path):
    assert adapted(start(domain("a")), domain("b", 30), tmp_path / "adapted", lam=0.9, max_steps=1).fallback is None


def test_a_rare_indicator_is_not_blown_up():
    head = CalibrationHead(HeadConfig(statistics=("joint_logit", "log_length")))
    standardise_on(head, torch.tensor([[1.0, 0.5]] + [[0.0, 0.0]] * 99))
    assert head.spread.tolist() == pytest.approx([0.25, 0.5 * 0.0099**0.5])


def test_a_trust_that_is_no_share_is_refused():
    with pytest.raises(InputError, match="trust_elsewhere"):
        EMCalibrationConfig(trust_elsewhere=1.5)
