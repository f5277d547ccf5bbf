"""Recent architectures work from loading to a saved head, and those that cannot are refused as they load."""

import re

import pytest
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.lora_targets import with_mlp_targets
from tests.support.heads import ROWS, random_head
from tests.support.tiny import save_backbone, tiny_backbone, tiny_tokenizer

GATED = ("gate_proj", "up_proj", "down_proj")


@pytest.mark.parametrize("architecture", ["mistral3", "qwen3_vl", "gpt_oss", "nemotron_h"])
def test_a_head_with_lora_answers_scores_and_loads_again(tmp_path, architecture):
    model = random_head(save_backbone(tmp_path / "backbone", architecture), lora=True)
    questions = [row["question"] for row in ROWS[:2]]
    answers = model.answer(questions)
    model.save_pretrained(tmp_path / "head")
    scores = CalibratedCausalLM.from_pretrained(tmp_path / "head").score(questions, [a.text for a in answers])
    assert scores == pytest.approx([answer.confidence for answer in answers], abs=1e-4)


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        ("nemotron_h", {"1.mixer.up_proj", "1.mixer.down_proj"}),
        ("falcon_h1", {f"1.feed_forward.{name}" for name in GATED}),
        ("lfm2", {f"1.feed_forward.w{number}" for number in "123"}),
        ("opt", {"1.fc1", "1.fc2"}),
        ("mistral3", {f"1.mlp.{name}" for name in GATED}),
        (
            "granitemoehybrid",
            {"1.shared_mlp.input_linear", "1.shared_mlp.output_linear"}
            | {"1.block_sparse_moe.experts.gate_up_proj", "1.block_sparse_moe.experts.down_proj"},
        ),
    ],
)
def test_lora_goes_on_the_mlp_alone(architecture, expected):
    config = with_mlp_targets(LoraConfig(), tiny_backbone(architecture))
    targets = [*config.target_modules, *(config.target_parameters or ())]
    assert {re.sub(r".*layers\.\d", "1", name) for name in targets} == expected
    assert not any("vision" in name for name in targets)


def test_a_model_without_an_mlp_needs_named_targets():
    with pytest.raises(InputError, match="Name them in target_modules"):
        with_mlp_targets(LoraConfig(), tiny_backbone("mamba"))


def test_an_encoder_is_refused():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    encoder = AutoModelForCausalLM.from_config(AutoConfig.for_model("bert", initializer_range=0.2, **sizes))
    with pytest.raises(InputError, match="not causal"):
        CalibratedCausalLM(encoder, tiny_tokenizer())
