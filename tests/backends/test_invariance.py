"""A confidence belongs to its question and answer, whatever path computed it."""

import numpy as np
import pytest
import torch

from rapcal_hf.heads.fitting import standardise_on
from rapcal_hf.modeling.answering import as_rows
from tests.support.scripted import read
from tests.support.tiny import ARCHITECTURES, questions, tiny_model

QUESTIONS = questions(9)
UNPACKABLE = {"bloom", "lfm2", "mamba"}


def with_random_head(model):
    """Every feature moves the confidence, and none is so strong that the sigmoid hides the others."""
    standardise_on(
        model.head, np.concatenate([r["features"] for r in model.scorer.replies(as_rows(questions(12, seed=5))[0])])
    )
    with torch.no_grad():
        model.head.weight.copy_(0.1 * torch.randn(len(model.head.weight), generator=torch.manual_seed(0)))
        model.head.weight[0], model.head.weight[-1] = -model.head.spread[0], -model.head.mean[0]
    return model


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request):
    return with_random_head(tiny_model(request.param))


@pytest.fixture(scope="module")
def answers(model):
    found = model.answer(QUESTIONS)
    assert max(a.confidence for a in found) - min(a.confidence for a in found) > 0.05
    return found


def confidences(answers):
    return pytest.approx([answer.confidence for answer in answers], abs=1e-4)


def test_packing_is_used_exactly_where_it_applies(model):
    assert model.engine.packs == (model.backbone.config.model_type not in UNPACKABLE)


def test_answers_are_those_of_plain_greedy_generation(model, answers):
    tokenizer = model.tokenizer
    for question, answer in zip(QUESTIONS[:4], answers, strict=False):
        ids = tokenizer(model.render_prompt(question), add_special_tokens=False, return_tensors="pt").input_ids
        new = model.generate(ids, max_new_tokens=4, do_sample=False, pad_token_id=1)[0, ids.shape[1] :]
        assert answer.text == tokenizer.decode(new, skip_special_tokens=True).split("\n")[0].strip()


def test_likelihood_is_that_of_a_plain_forward_pass(model):
    prompt = model.tokenizer.encode(model.render_prompt(QUESTIONS[0]), add_special_tokens=False)
    answer = model.tokenizer.encode(" ba ku", add_special_tokens=False)
    log_probs = model.backbone(torch.tensor([prompt + answer])).logits[0, -3:-1].log_softmax(-1)
    trace, _, _ = read(model, QUESTIONS[:3], ["ba ku", "de", "fi fo fu"])
    assert np.log(trace.likelihood) == pytest.approx(log_probs[[0, 1], answer].sum().item(), abs=1e-4)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_batch_and_position_do_not_matter(model, answers, batch_size):
    model.backend.clear_cache()
    again = model.answer(QUESTIONS[::-1], batch_size=batch_size)[::-1]
    assert [answer.text for answer in again] == [answer.text for answer in answers]
    assert [answer.confidence for answer in again] == confidences(answers)


def test_a_row_alone_gets_the_same_confidence_from_a_warm_cache_and_a_cold_one(model, answers):
    assert [model.answer(QUESTIONS[2]).confidence] == confidences(answers[2:3])
    model.backend.clear_cache()
    assert [model.answer(QUESTIONS[2]).confidence] == confidences(answers[2:3])


def test_score_agrees_with_answer(model, answers):
    assert model.score(QUESTIONS, [answer.text for answer in answers], batch_size=4) == confidences(answers)


@pytest.mark.parametrize("side", ["left", "right"])
def test_forward_agrees_on_either_padding_side(model, answers, side):
    model.tokenizer.padding_side = side
    batch = model.encode(QUESTIONS, [answer.text for answer in answers])
    assert batch["attention_mask"][:, 0 if side == "left" else -1].min() == 0
    assert model(**batch).confidence.tolist() == confidences(answers)
