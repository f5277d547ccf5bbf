import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import TopPLogitsWarper

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.engine.distributions import Sampler
from tests.support.scripted import streamed
from tests.support.tiny import questions, tiny_model

QUESTIONS = questions(8)


def draws(probs, count, **decoding):
    logits = torch.as_tensor(probs).log()
    return [Sampler(Decoding(**decoding), str(row))(logits, []) for row in range(count)]


def texts(samples):
    return [[answer.text for answer in own] for own in samples]


def test_draws_follow_the_tempered_distribution_and_skip_impossible_tokens():
    drawn = draws([0.0, 0.8, 0.0, 0.2, 0.0], 3000, temperature=2.0)
    # At temperature 2 the odds of 4 to 1 become 2 to 1.
    assert drawn.count(3) / 3000 == pytest.approx(1 / 3, abs=0.03)
    assert set(drawn) == {1, 3}


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(10, 40), min_size=1, max_size=5, unique=True), st.sampled_from([1e-9, 0.317, 0.701, 0.99]))
def test_top_p_keeps_the_tokens_that_transformers_keeps(weights, top_p):
    probs = torch.tensor(weights) / sum(weights)
    kept = TopPLogitsWarper(top_p)(None, probs.log()[None])[0].isfinite().nonzero()[:, 0]
    assert set(draws(probs, 150, temperature=1.0, top_p=top_p)) == set(kept.tolist())


def test_a_vanishing_temperature_is_greedy():
    assert set(draws([0.3, 0.4, 0.3], 20, temperature=1e-300)) == {1}


def test_a_draw_depends_on_the_seed_the_prompt_and_the_sample_alone():
    model = tiny_model()
    together = texts(model.sample(QUESTIONS, 6, top_p=0.95))
    assert all(len(set(own)) > 1 for own in together)
    assert texts(model.sample(QUESTIONS[::-1], 6, top_p=0.95, batch_size=5))[::-1] == together
    assert model.answer({"question": QUESTIONS[3], "sample": 4}, temperature=1.0, top_p=0.95).text == together[3][4]
    assert streamed(model, QUESTIONS[3], temperature=1.0, top_p=0.95)[1].text == together[3][0]
    assert texts(model.sample(QUESTIONS, 6, top_p=0.95, seed=1)) != together


def test_a_sampled_reply_scores_as_it_was_answered():
    model = tiny_model()
    answers = model.answer(QUESTIONS, temperature=3.0, top_p=0.8)
    scores = model.score(QUESTIONS, [answer.text for answer in answers])
    assert scores == pytest.approx([answer.confidence for answer in answers], rel=1e-3)


def test_the_padded_path_draws_the_same_samples():
    packing, padding = tiny_model(), tiny_model()
    padding.engine.packs = False
    assert texts(packing.sample(QUESTIONS[:4], 3)) == texts(padding.sample(QUESTIONS[:4], 3))
