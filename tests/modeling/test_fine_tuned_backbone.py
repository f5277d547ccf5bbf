"""A user's own `PeftModel` as the backbone: its adapter stays on, and the object is not harmed."""

import pytest
import torch
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from rapcal_hf import CalibratedCausalLM, PromptConfig
from rapcal_hf.errors import HeadError, InputError
from tests.support.heads import ROWS, fine_tuned, random_head
from tests.support.tiny import SHORT_PROMPT, tiny_backbone, tiny_tokenizer

load = CalibratedCausalLM.from_pretrained
IDS = torch.tensor([[5, 270, 280]])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def state(backbone):
    trainable = {name: weight.requires_grad for name, weight in backbone.named_parameters()}
    return backbone(IDS).logits.tolist(), trainable, backbone.training


def with_head(tuned, tokenizer=None):
    model = CalibratedCausalLM(tuned, tokenizer, PromptConfig(**SHORT_PROMPT))
    model.new_head("mlp")
    return model


@pytest.mark.parametrize("lora", [False, True])
def test_a_head_trained_without_the_adapter_is_refused_and_changes_nothing(backbone_folder, tmp_path, lora):
    random_head(backbone_folder, lora=lora).save_pretrained(tmp_path)
    tuned = fine_tuned(backbone_folder)[0].train()
    before, message = state(tuned), "another adapter" if lora else "without the adapter"
    with pytest.raises(HeadError, match=message):
        load(tmp_path, backbone=tuned)
    assert state(tuned) == before
    with pytest.raises(HeadError, match=message):
        with_head(tuned).load_head(tmp_path, name="other")
    assert state(tuned)[0] == before[0]


def test_a_refusal_leaves_a_plain_backbone_as_it_was(backbone_folder, tmp_path):
    random_head(backbone_folder, lora=True).save_pretrained(tmp_path)
    backbone = AutoModelForCausalLM.from_pretrained(backbone_folder).train()
    before = state(backbone)
    for wrong in ({"instruction": "Other."}, {"tokenizer": tiny_tokenizer(None)}):
        with pytest.raises(HeadError):
            load(tmp_path, backbone=backbone, **wrong)
        assert state(backbone) == before


def test_a_head_trained_with_the_adapter_takes_that_one_alone(backbone_folder, tmp_path):
    model, (tuned, _) = with_head(fine_tuned(backbone_folder)[0]), fine_tuned(backbone_folder)
    model.save_pretrained(tmp_path)
    logits = state(tuned)[0]
    assert load(tmp_path, backbone=tuned).score(ROWS) == load(tmp_path).score(ROWS) == model.score(ROWS)
    assert state(tuned)[0] == logits
    for other in ({"seed": 1}, {"lora_alpha": 3}):
        with pytest.raises(HeadError, match="another adapter"):
            load(tmp_path, backbone=fine_tuned(backbone_folder, **other)[0])


def test_a_head_trained_on_the_adapter_s_folder_fits_the_unmerged_model(backbone_folder, tmp_path):
    tuned, _ = fine_tuned(backbone_folder)
    tuned.save_pretrained(tmp_path / "tuned")
    model, logits = random_head(tmp_path / "tuned"), state(tuned)[0]
    model.save_pretrained(tmp_path / "head")
    loaded = load(tmp_path / "head", backbone=tuned)
    assert loaded.score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-5)
    assert state(tuned)[0] == logits
    loaded.save_pretrained(tmp_path / "again")
    assert load(tmp_path / "again").score(ROWS) == pytest.approx(model.score(ROWS), abs=1e-5)
    with pytest.raises(HeadError, match="weights are different"):
        load(tmp_path / "head", backbone=fine_tuned(backbone_folder, seed=1)[0])


def test_a_new_lora_does_not_replace_the_adapter(backbone_folder, tmp_path):
    tuned, _ = fine_tuned(backbone_folder)
    logits, given = state(tuned)[0], with_head(tuned)
    given.save_pretrained(tmp_path)
    for model in (given, load(tmp_path)):
        with pytest.raises(InputError, match="give its folder"):
            model.new_head(peft_config=LoraConfig(r=2))
        assert state(model.backbone)[0] == logits


def test_exactly_one_adapter_must_be_on(backbone_folder):
    tuned, _ = fine_tuned(backbone_folder)
    with tuned.disable_adapter(), pytest.raises(InputError, match="0 switched on"):
        CalibratedCausalLM(tuned)
    tuned.add_adapter("second", LoraConfig(r=2))
    tuned.base_model.set_adapter(["default", "second"])
    with pytest.raises(InputError, match="2 switched on"):
        CalibratedCausalLM(tuned)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "lora",
    [
        {"new_token": "<new>"},
        {"new_token": "<new>", "modules_to_save": ["embed_tokens", "lm_head"]},
        {"new_token": "<new>", "trainable_token_indices": [379]},
        {"new_token": "<new>", "target_modules": ["embed_tokens", "up_proj"]},
        {"bias": "all"},
        {"init_lora_weights": "pissa"},
    ],
    ids=lambda lora: list(lora)[-1],
)
def test_a_head_comes_back_with_an_adapter_that_changed_its_base(tmp_path, lora, tied):
    tiny_backbone(tie_word_embeddings=tied, mlp_bias=True).save_pretrained(tmp_path / "base")
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    model, rows = with_head(*fine_tuned(tmp_path / "base", **lora)), [{"question": "<new>?", "prediction": "<new>"}]
    model.save_pretrained(tmp_path / "head")
    for backbone in (None, model.backbone):
        assert load(tmp_path / "head", backbone=backbone).score(rows) == pytest.approx(model.score(rows), rel=1e-4)
    model.load_weights(tmp_path / "head")
    if "new_token" in lora:
        with pytest.raises(HeadError, match="lacks the added token '<new>'"):
            load(tmp_path / "head", tokenizer=tiny_tokenizer())
