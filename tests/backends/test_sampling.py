import hashlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import TopPLogitsWarper

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.engine import distributions
from rapcal_hf.backends.engine.distributions import Sampler, sample
from tests.support.scripted import streamed
from tests.support.tiny import questions, tiny_model

QUESTIONS = questions(8)


def draws(probs, count, **decoding):
    logits = torch.as_tensor(probs).log()
    samplers = [Sampler(Decoding(**decoding), str(row)) for row in range(count)]
    return sample(logits[None], [sampler.draw(0, len(logits), []) for sampler in samplers])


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


def released_draw(logits, decoding, row, allowed):
    """The definition that stored samples were drawn by, one row at a time."""
    logits = logits.float() if allowed is None else logits.float().masked_fill(~allowed, -torch.inf)
    if not decoding.temperature:
        return int(logits.argmax())
    probs = ((logits - logits.max()) * (1 / decoding.temperature)).softmax(-1)
    if decoding.top_p < 1:
        ranked = probs.sort(descending=True).values
        probs = probs * (probs >= ranked[(ranked.cumsum(-1) < decoding.top_p).sum()])
    stretches = torch.nn.functional.pad(probs, (0, -len(probs) % 128)).view(-1, 128).numpy()
    seed = int(hashlib.sha256(f"{decoding.seed} {row}".encode()).hexdigest(), 16)
    times = np.random.default_rng([seed, 2]).standard_exponential(len(stretches) + 128)
    stretch = (stretches.sum(-1) / times[:-128]).argmax()
    return 128 * stretch + (stretches[stretch] / times[-128:]).argmax()


class OnAccelerator(torch.Tensor):
    """Takes the branches of a tensor on an accelerator."""

    is_cpu = False


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [torch.Tensor, OnAccelerator])
def test_a_batch_of_any_settings_draws_the_tokens_of_the_release(monkeypatch, dtype, kind):
    for name in "_CPU_BLOCK", "_ACCELERATOR_BLOCK":
        monkeypatch.setattr(distributions, name, 7 * 1000)
    generator = torch.Generator().manual_seed(0)
    logits = (8 * torch.randn(12, 1000, generator=generator)).round().div(4).to(dtype)  # With many ties.
    masks = [None, None, *torch.rand(3, 1000, generator=generator).lt(0.3)]
    settings = [Decoding(), *(Decoding(temperature=t, top_p=p, seed=3) for t in (0.6, 1.0) for p in (0.2, 0.9, 1.0))]
    cases = [(row % 12, settings[row % 7], str(row), masks[row % 5]) for row in range(420)]
    asked = [Sampler(own, row, lambda _, mask=mask: mask).draw(at, 1000, [5, 6]) for at, own, row, mask in cases]
    assert sample(logits.as_subclass(kind), asked) == [released_draw(logits[at], *rest) for at, *rest in cases]
