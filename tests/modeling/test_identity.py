"""A head knows every layer of its backbone and its own LoRA, and leaves a model that it is given as it was."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.fingerprint import read_fingerprint
from tests.release import saved
from tests.support.heads import ROWS, fine_tuned, random_head
from tests.support.tiny import labelled_rows, tiny_tokenizer

load = CalibratedCausalLM.from_pretrained


@pytest.mark.parametrize("part", ["layers.1.mlp.down_proj", "layers.1.self_attn.v_proj", "model.norm", "lm_head"])
def test_a_backbone_that_differs_in_any_part_is_refused(backbone_folder, head_folder, part):
    backbone = AutoModelForCausalLM.from_pretrained(backbone_folder)
    (module,) = [module for name, module in backbone.named_modules() if name.endswith(part)]
    with torch.no_grad():
        module.weight.mul_(1.05)
    with pytest.raises(HeadError, match="its weights are different"):
        load(head_folder, backbone=backbone)


def test_the_same_weights_under_another_activation_are_refused(head_folder):
    with pytest.raises(HeadError, match="its hidden_act is gelu, not silu"):
        load(head_folder, hidden_act="gelu")


@pytest.fixture(params=["today", "format 3"])
def lora_head(request, tmp_path):
    if request.param == "today":
        random_head(saved.BACKBONE, lora=True).save_pretrained(tmp_path / "head")
        return tmp_path / "head"
    return shutil.copytree(saved.HEADS / "v3/mlp_lora", tmp_path / "head")


def score(model, scored_by):
    return workflows.score(ROWS, model=model, min_confidence=0.5, scored_by=scored_by)


def test_a_threshold_holds_until_the_lora_changes(lora_head, tmp_path):
    old, model = read_fingerprint(lora_head), load(lora_head, backbone=saved.BACKBONE)
    model.save_pretrained(tmp_path / "same")
    assert {score(model, old)[0]["scored_by"], read_fingerprint(tmp_path / "same")} == {old}
    assert load(lora_head, backbone=saved.BACKBONE, dtype="bfloat16").fingerprint == old
    next(weight for name, weight in model.named_parameters() if "lora_B" in name).data.add_(0.1)
    with pytest.raises(InputError, match=f"The threshold is for the head {old}"):
        score(model, old)
    with pytest.raises(InputError, match="The threshold is for"):
        model.answer("ba?", min_confidence=0.5, scored_by=old)
    model.save_pretrained(lora_head)
    assert old != read_fingerprint(lora_head) == load(lora_head, backbone=saved.BACKBONE).fingerprint


def test_a_lora_that_is_scaled_otherwise_is_another(tmp_path):
    random_head(saved.BACKBONE, lora=True).save_pretrained(tmp_path)
    old, config = read_fingerprint(tmp_path), tmp_path / "adapter_config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "lora_alpha": 64}))
    with pytest.raises(InputError, match="The threshold is for"):
        score(tmp_path, old)


def test_held_out_rows_name_the_head_with_its_trained_lora(tmp_path):
    saved.HEAD_MAKERS["mlp_lora"]().save_pretrained(tmp_path)
    assert workflows.threshold(tmp_path / "held_out.jsonl", max_error=0.5, model=tmp_path).scored_by


def state_of(model):
    with torch.no_grad():
        logits = model(torch.tensor([[5, 6, 7]])).logits.tolist()
    weights = [(name, weight.requires_grad, weight.tolist()) for name, weight in model.named_parameters()]
    modules = [(type(one), one.training, getattr(one, "merged", None)) for one in model.modules()]
    return logits, weights, modules


@pytest.mark.parametrize("merged", [False, True])
def test_a_callers_peft_model_is_left_as_it_was(backbone_folder, tmp_path, merged):
    tuned, tokenizer = fine_tuned(backbone_folder)
    if merged:
        tuned.merge_adapter()
    before = state_of(tuned.train())
    expected = workflows.fit(labelled_rows(30), model=tuned, out=tmp_path, disable_tqdm=True).score(ROWS)
    assert load(tmp_path, backbone=tuned, tokenizer=tokenizer).score(ROWS) == pytest.approx(expected, abs=1e-5)
    assert state_of(tuned) == before


def test_a_callers_plain_model_gets_no_lora_and_is_not_copied(backbone_folder, tmp_path):
    random_head(backbone_folder, lora=True).save_pretrained(tmp_path)
    plain = AutoModelForCausalLM.from_pretrained(backbone_folder).train()
    before, model = state_of(plain), load(tmp_path, backbone=plain, tokenizer=tiny_tokenizer())
    model.score(ROWS)
    workflows.fit(labelled_rows(30), model=plain, peft_config=True, learning_rate=0.01, disable_tqdm=True)
    assert state_of(plain) == before
    assert model.get_input_embeddings().weight.data_ptr() == plain.get_input_embeddings().weight.data_ptr()
