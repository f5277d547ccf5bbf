import pytest
import torch

from rapcal_hf.backends.engine.sampling import Sampler
from tests.support.tiny import questions, tiny_model

ROWS = [{"question": question} for question in questions(20)]


def test_draws_follow_the_tempered_distribution_and_skip_impossible_tokens():
    logits = torch.tensor([0.0, 0.8, 0.0, 0.2, 0.0]).log().repeat(6000, 1)
    drawn = Sampler(2.0, ["seed"] * 6000).choose(logits, range(6000))
    # At temperature 2 the odds of 4 to 1 become 2 to 1.
    assert (drawn == 3).float().mean().item() == pytest.approx(1 / 3, abs=0.02)
    assert set(drawn.tolist()) == {1, 3}


def test_samples_differ_from_each_other_and_not_with_the_batch():
    engine = tiny_model().engine
    together = engine.sample(ROWS, 10, 1.0)
    assert all(len(set(texts)) > 1 for texts in together)
    assert engine.sample(ROWS[3:4], 10, 1.0) == together[3:4]


def test_the_fallback_draws_the_same_samples():
    packing, padding = tiny_model().engine, tiny_model().engine
    padding.packs = False
    assert packing.sample(ROWS[:4], 3, 1.0) == padding.sample(ROWS[:4], 3, 1.0)
