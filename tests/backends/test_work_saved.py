"""The fast paths skip the work that they should, counted in tokens, and never serve a stale result."""

import pytest
import torch

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.modeling.adapters import merge_if_exact
from rapcal_hf.training.presets import paper_lora_config
from rapcal_hf.workflows import fit, score
from rapcal_hf.workflows._score import open_head
from tests.support.tiny import labelled_rows, questions, tiny_backbone, tiny_model

QUESTIONS = questions(6)


def tokens_run(model, call):
    counts = []
    layer = model.backbone.get_decoder().layers[0]
    with layer.register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].shape[:2].numel())):
        call()
    return sum(counts)


def likelihoods(model):
    return pytest.approx(model.engine.read([{"question": QUESTIONS[0]}], ["ba"]).log_likelihood.tolist(), abs=1e-4)


def plain_likelihood(model):
    prompt, (answer,) = (
        model.tokenizer.encode(text, add_special_tokens=False) for text in (model.render_prompt(QUESTIONS[0]), " ba")
    )
    return [model.backbone(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)[answer].item()]


def test_a_later_call_does_not_run_the_examples_again():
    model = tiny_model()
    first = model.score(QUESTIONS[0], "ba")
    whole = len(model.tokenizer.encode(model.render_prompt(QUESTIONS[0])))
    assert tokens_run(model, lambda: model.score(QUESTIONS[0], "ba")) < whole / 2
    assert model.score(QUESTIONS[0], "ba") == first


def scale_a_weight(model):
    model.backbone.model.layers[1].mlp.down_proj.weight.data *= 3


def scale_an_embedding(model):
    model.get_input_embeddings().weight.data[model.tokenizer.convert_tokens_to_ids("B")] *= -3


def steer(model):
    model.backbone.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + 1)


def scale_early_positions(model):
    model.backbone.transformer.wpe.weight.data[:20] *= -3


def drop_an_expert(model):
    model.backbone.model.layers[0].mlp.experts.down_proj.data[0] = 0


@pytest.mark.parametrize(
    ("architecture", "change"),
    [
        *(("llama", change) for change in (scale_a_weight, scale_an_embedding, steer)),
        ("gpt2", scale_early_positions),
        ("mixtral", drop_an_expert),
    ],
)
def test_the_kept_prefix_follows_changes_that_leave_no_trace(architecture, change):
    model = tiny_model()
    if architecture != "llama":
        experts = {"num_local_experts": 8} if architecture == "mixtral" else {}
        model = CalibratedCausalLM(tiny_backbone(architecture, **experts), model.tokenizer, model.prompt)
    before = likelihoods(model)
    change(model)
    assert plain_likelihood(model) == likelihoods(model)
    assert plain_likelihood(model) != before


def test_the_kept_prefix_follows_an_adapter_and_a_cast():
    model = tiny_model()
    model.new_head(peft_config=paper_lora_config(init_lora_weights=False))
    before = likelihoods(model)
    with model.backbone.disable_adapter():
        assert plain_likelihood(model) == likelihoods(model)
        assert plain_likelihood(model) != before
    model.backbone.double()
    assert plain_likelihood(model) == likelihoods(model)


def test_the_kept_prefix_follows_autocast():
    model = tiny_model()
    exact = model.score(QUESTIONS[0], "ba")
    for dtype in torch.bfloat16, torch.float16:
        with torch.autocast("cpu", dtype):
            assert model.score(QUESTIONS[0], "ba") == pytest.approx(exact, rel=0.5)
    assert model.score(QUESTIONS[0], "ba") == exact


@pytest.mark.parametrize("batch_size", [2, 5, 64])
def test_repeated_questions_get_their_own_answers(batch_size):
    model = tiny_model()
    once, repeated = model.answer(QUESTIONS), model.answer(QUESTIONS * 3, batch_size=batch_size)
    assert [answer.text for answer in repeated] == [answer.text for answer in once] * 3
    assert [answer.likelihood for answer in repeated] == pytest.approx([a.likelihood for a in once] * 3, rel=1e-3)


def test_samples_of_one_question_run_its_prompt_once():
    model, rows = tiny_model(max_new_tokens=1), [{"question": question} for question in QUESTIONS]
    model.answer(rows)
    one, ten = (tokens_run(model, lambda count=count: model.engine.sample(rows, count, 1.0)) for count in (1, 10))
    assert ten <= one + 10 * len(rows)


@pytest.mark.parametrize(
    ("changes", "options", "is_merged"),
    [({}, {}, True), ({"use_dora": True}, {}, False), ({}, {"dtype": "bfloat16"}, False)],
)
def test_commands_merge_a_lora_only_where_that_is_exact(tmp_path, backbone_folder, changes, options, is_merged):
    rows, lora = labelled_rows(20), paper_lora_config(init_lora_weights=False, **changes)
    trained = fit(rows, model=backbone_folder, out=tmp_path / "head", peft_config=lora, max_steps=1)
    opened = open_head(tmp_path / "head", options)
    assert opened.backbone.get_decoder().layers[0].mlp.up_proj.merged == is_merged
    assert options or opened.score(rows) == pytest.approx(trained.score(rows), abs=1e-4)
    assert not open_head(trained).backbone.get_decoder().layers[0].mlp.up_proj.merged


def test_a_lora_is_not_merged_into_the_callers_backbone(tmp_path, backbone_folder):
    rows, lora = labelled_rows(20), paper_lora_config(init_lora_weights=False)
    fit(rows, model=backbone_folder, out=tmp_path / "head", peft_config=lora, max_steps=1)
    backbone = CalibratedCausalLM.from_pretrained(backbone_folder).backbone
    weight = backbone.model.layers[0].mlp.up_proj.weight
    before = weight.clone()
    score(rows, model=tmp_path / "head", model_options={"backbone": backbone})
    assert torch.equal(weight, before)


def test_a_lora_is_not_merged_into_tied_weights():
    model = tiny_model()
    first, second, _ = (layer.mlp.up_proj for layer in model.backbone.model.layers)
    second.weight = first.weight
    model.new_head(peft_config=paper_lora_config(init_lora_weights=False))
    before = likelihoods(model)
    merge_if_exact(model.backbone)
    assert plain_likelihood(model) == before
