"""A user's own LoRA, by name or as a `PeftModel`: it stays on, a head carries it, and the object is not harmed."""

import re
import shlex
import shutil

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer

from rapcal_hf import CalibratedCausalLM, EMCalibrationConfig, EMCalibrationTrainer, PromptConfig, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.records import recorded_traffic
from rapcal_hf.modeling.loading import load_backbone, merged
from rapcal_hf.modeling.opening import open_head
from tests.support.heads import ROWS, fine_tuned, random_head
from tests.support.mock_hub import serving_hub
from tests.support.tiny import CHAT_TEMPLATE, SHORT_PROMPT, labelled_rows, tiny_backbone, tiny_tokenizer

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
    before, message = state(tuned), "without the adapter"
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


def save_tuned(folder, backbone, **lora):
    """A folder as `SFTTrainer` leaves it, with a chat template and an end token of its own."""
    tuned, tokenizer = fine_tuned(backbone, **lora)
    tokenizer.chat_template, tokenizer.eos_token = CHAT_TEMPLATE.replace("assistant", "bot"), "<|start|>"
    for part in (tuned, tokenizer):
        part.save_pretrained(folder)
    return tuned


def save_naming_its_lora(folder, lora_folder, **options):
    """A head as earlier releases saved it, which names the folder and lacks the LoRA."""
    model = CalibratedCausalLM(merged(load_backbone(lora_folder)), prompt=PromptConfig(**SHORT_PROMPT))
    model.new_head("mlp", **options)
    model.head.config.training = {"stage": "fit", "rows": 1}
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("own_lora", [False, True])
@pytest.mark.parametrize(
    "lora", [{}, {"new_token": "<new>", "modules_to_save": ["embed_tokens", "lm_head"]}], ids=["plain", "grown"]
)
def test_a_head_carries_the_lora_of_a_folder(backbone_folder, tmp_path, lora, own_lora):
    tuned = save_tuned(tmp_path / "tuned", backbone_folder, **lora)
    model, rows = random_head(tmp_path / "tuned", lora=own_lora), [*ROWS, {"question": "<new>?", "prediction": "ba"}]
    assert torch.allclose(model(IDS).logits, tuned(IDS).logits, atol=1e-5) is not own_lora
    model.save_pretrained(tmp_path / "head")
    shutil.move(tmp_path / "tuned", tmp_path / "moved")
    plain = AutoModelForCausalLM.from_pretrained(backbone_folder)
    before, expected = state(plain), pytest.approx(model.score(rows), rel=1e-4)
    for backbone in (None, backbone_folder, plain, tmp_path / "moved", tuned):
        loaded = load(tmp_path / "head", backbone=backbone)
        assert (loaded.score(rows), loaded.fingerprint) == (expected, model.fingerprint)
    assert (state(plain), loaded.tokenizer.eos_token) == (before, "<|start|>")


@pytest.mark.parametrize("own_lora", [False, True])
def test_a_pushed_head_needs_only_the_base_model(backbone_folder, tmp_path, own_lora, caplog):
    with serving_hub(tmp_path) as hub:
        hub.add("org/tiny", backbone_folder)
        save_tuned(tmp_path / "tuned", "org/tiny", new_token="<new>")
        hub.add("you/lora", tmp_path / "tuned")
        model = random_head("you/lora", lora=own_lora)
        with caplog.at_level("INFO", "rapcal_hf"):
            model.push_to_hub("you/head")
        assert "you/head is private. The model's fine-tuned LoRA is uploaded" in caplog.text
        assert not any(b"you/lora" in content for content in hub.repos["you/head"].files().values())
        assert load("you/head", cache_dir=tmp_path / "colleague").score(ROWS) == pytest.approx(model.score(ROWS))


def test_training_a_lora_on_top_leaves_the_fine_tuning_as_it_was(backbone_folder, tmp_path):
    tuned = save_tuned(tmp_path / "tuned", backbone_folder)
    settings = {"peft_config": True, "max_steps": 2, "learning_rate": 0.01, "disable_tqdm": True, "held_out": 0}
    model = workflows.fit(labelled_rows(12), model=tmp_path / "tuned", out=tmp_path / "head", **settings)
    assert state(model.backbone)[0] != state(tuned)[0]
    loaded = open_head(tmp_path / "head", {"backbone": str(tmp_path / "tuned")}).model
    assert loaded.score(ROWS) == pytest.approx(model.score(ROWS), rel=1e-3)
    with pytest.raises(HeadError, match="another adapter"):
        load(backbone_folder).load_head(tmp_path / "head")


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_model_of_an_sft_trainer_reads_as_its_folder_does(backbone_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    args = SFTConfig(str(tmp_path / "tuned"), max_steps=1, learning_rate=0.1, bf16=True, use_cpu=True)
    rows = Dataset.from_dict({"text": ["ba de fi", "ko lu"]})
    trainer = SFTTrainer(backbone_folder, args, train_dataset=rows, peft_config=LoraConfig(r=2, task_type="CAUSAL_LM"))
    trainer.train()
    model = random_head(tmp_path / "tuned/checkpoint-1")
    model.save_pretrained(tmp_path / "head")
    assert load(tmp_path / "head", backbone=trainer.model).score(ROWS) == pytest.approx(model.score(ROWS), rel=1e-4)


def test_a_trainer_gives_a_loaded_model_its_prompt_and_tokenizer(backbone_folder, tmp_path):
    tuned, tokenizer = fine_tuned(backbone_folder)
    args = EMCalibrationConfig(str(tmp_path), model_init_kwargs=SHORT_PROMPT)
    model = EMCalibrationTrainer(tuned, args, train_dataset=labelled_rows(8), processing_class=tokenizer).model
    assert (model.prompt, model.tokenizer) == (PromptConfig(**SHORT_PROMPT), tokenizer)


@pytest.mark.parametrize("own_lora", [None, LoraConfig(r=2)], ids=["frozen", "lora"])
def test_only_a_lora_that_saw_the_rows_keeps_their_confidences_from_the_monitor(backbone_folder, own_lora):
    config = CalibratedCausalLM(*fine_tuned(backbone_folder)).new_head(peft_config=own_lora).config
    config.training = {"traffic": [{"numbers": {"confidence": {}}}]}
    assert ("confidence" in recorded_traffic(config)[0]["numbers"]) is (own_lora is None)


def test_a_heads_own_lora_can_be_given_as_its_backbone(backbone_folder, tmp_path):
    (model := random_head(backbone_folder, lora=True)).save_pretrained(tmp_path / "head")
    model.backbone.save_pretrained(tmp_path / "lora")
    for backbone in (tmp_path / "lora", tmp_path / "head", model.backbone):
        assert load(tmp_path / "head", backbone=backbone).score(ROWS) == pytest.approx(model.score(ROWS), rel=1e-4)


@pytest.mark.parametrize("own_lora", [None, LoraConfig(r=2, init_lora_weights=False)], ids=["frozen", "lora"])
def test_a_head_that_names_its_lora_still_loads(backbone_folder, tmp_path, own_lora):
    save_tuned(tmp_path / "tuned", backbone_folder)
    model = save_naming_its_lora(tmp_path / "head", tmp_path / "tuned", peft_config=own_lora)
    expected = model.score(ROWS)  # Once, since a warm prefix cache rounds otherwise.
    assert load(tmp_path / "head").score(ROWS) == expected
    unmerged = load(tmp_path / "tuned")
    unmerged.load_head(tmp_path / "head")
    unmerged.save_pretrained(tmp_path / "again")
    assert unmerged.score(ROWS) == pytest.approx(expected, abs=1e-5)
    assert load(tmp_path / "again").score(ROWS) == expected


@pytest.mark.parametrize("carries", [False, True])
def test_the_command_that_an_error_names_refreshes_the_head(backbone_folder, tmp_path, carries):
    head, lora = tmp_path / "my head", tmp_path / "my-lora"
    save_tuned(lora, backbone_folder)
    random_head(lora).save_pretrained(head) if carries else save_naming_its_lora(head, lora)
    retrained = save_tuned(lora, backbone_folder, seed=1, r=3)
    with pytest.raises(HeadError) as error:
        load(head, backbone=lora if carries else None)
    write_table(labelled_rows(12), tmp_path / "rows.csv")
    command = shlex.split(re.search("`rapcal (.*)`", str(error.value))[1])
    assert main([*command, "--data", str(tmp_path / "rows.csv"), "--bundled-rows", "4"]) == 0
    shutil.rmtree(lora)
    refreshed = load(command[-1])
    assert (refreshed.prompt, state(refreshed.backbone)[0]) == (PromptConfig(**SHORT_PROMPT), state(retrained)[0])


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
