"""Fused layers and low precision: what they compute, where they are used, and what a head remembers of them."""

import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.backends.engine import attention, precision, weights
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.fused import FusedLayer
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.precision import chosen_precision, has_instructions, precision_of
from rapcal_hf.backends.engine.products import bfloat16_product, int8_product
from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError
from rapcal_hf.modeling import loading
from rapcal_hf.modeling.adapters import merge_if_exact
from tests.support.tiny import labelled_rows, tiny_backbone, tiny_tokenizer

SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1, "pad_token_id": 0}
WINDOW = {"use_sliding_window": True, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
IGNORED_WINDOW = {"sliding_window": 5, "layer_types": ["full_attention"] * 2}
FUSED = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01, **IGNORED_WINDOW},
    "mistral": {"sliding_window": 5},
    "qwen2": WINDOW,
    "qwen3": WINDOW,
    "smollm3": {"no_rope_layers": [1, 0]},
}


def needs(name):
    return pytest.mark.skipif(not has_instructions(name), reason=f"this CPU has no instructions for {name}")


LOW = [pytest.param(name, marks=needs(name)) for name in ("bfloat16", "int8")]


@pytest.fixture(autouse=True)
def _copy_small_weights(monkeypatch):
    monkeypatch.setattr(weights, "_LEAST_WEIGHTS", 1)


@pytest.fixture
def fused_calls(monkeypatch):
    calls, call = [], FusedLayer.__call__
    monkeypatch.setattr(FusedLayer, "__call__", lambda *given, **named: calls.append(1) or call(*given, **named))
    return calls


@torch.no_grad()
def backbone_of(architecture, name="float32", **changes):
    """Its weights are 16-bit numbers, and no norm or bias is neutral."""
    torch.manual_seed(0)
    backbone = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **SIZES | changes)).eval()
    for weight in backbone.parameters():
        weight.copy_((weight + 0.2 * torch.randn_like(weight) * (weight.ndim == 1)).bfloat16())
        weight.data = weight.data.to(torch.bfloat16 if name == "bfloat16" else torch.float32)
    backbone.get_decoder().computes_in_int8 = name == "int8"
    return backbone


class Eight:
    sampler = None

    def finish(self, reply, token):
        return reply if len(reply) == 8 else None


@torch.no_grad()
def largest_error(backbone, exact):
    """Of a log-probability, in prompts of unlike length that are read together and then continued."""
    jobs = [Job([5, 6, *range(start, 4 * start)], writer=Eight()) for start in (3, 4, 7, 9)]
    engine = Engine(backbone, [1])
    assert engine.packs
    list(engine.run(jobs))
    errors = []
    for job in jobs:
        log_probs = exact(torch.tensor([job.prompt + job.reply])).logits[0, -9:-1].log_softmax(-1)
        errors += list(np.array(job.statistics)[:8, 0] - log_probs[range(8), job.reply].numpy())
    return np.abs(errors).max()


@pytest.mark.parametrize("architecture", FUSED)
def test_a_fused_layer_computes_what_the_models_own_does(architecture, fused_calls):
    backbone = backbone_of(architecture, **FUSED[architecture])
    assert largest_error(backbone, backbone) < 2e-5
    assert fused_calls


@pytest.mark.parametrize("name", LOW)
@pytest.mark.parametrize(("architecture", "in_place_cost"), [("qwen3", 0), ("qwen3", 10**6), ("gemma2", 0)])
def test_low_precision_is_used_and_stays_near_float32(monkeypatch, architecture, in_place_cost, name):
    monkeypatch.setattr(attention, "_IN_PLACE_COST", in_place_cost)
    monkeypatch.setattr(attention, "_LEAST_QUERIES", 7)
    monkeypatch.setattr(attention, "_CPU_SCORES", 1)
    low, exact = (backbone_of(architecture, own, **WINDOW) for own in (name, "float32"))
    assert 1e-3 < largest_error(low, exact) < 0.1


def test_a_layer_that_was_patched_or_hooked_is_not_fused(monkeypatch, fused_calls):
    backbone = backbone_of("llama")
    mlp = backbone.model.layers[1].mlp
    with mlp.act_fn.register_forward_hook(lambda _, __, output: -output):
        assert largest_error(backbone, backbone) < 2e-5
    with monkeypatch.context() as patch:
        patch.setattr(type(mlp), "forward", lambda _, hidden: hidden.sin())
        assert largest_error(backbone, backbone) < 2e-5
    mlp.forward = torch.cos
    assert largest_error(backbone, backbone) < 2e-5
    backbone.model.layers[1].mlp = torch.nn.Identity()
    assert largest_error(backbone, backbone) < 2e-5
    assert not fused_calls


def test_one_of_the_projections_that_share_a_product_may_have_a_bias():
    backbone = backbone_of("llama")
    backbone.model.layers[0].self_attn.v_proj.bias = torch.nn.Parameter(torch.ones(32))
    assert largest_error(backbone, backbone) < 2e-5


@pytest.mark.parametrize("name", LOW)
def test_a_lora_stays_in_float32_beside_a_low_precision(name):
    lora = LoraConfig(r=4, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    low, exact = (get_peft_model(backbone_of("llama", own), lora).eval() for own in (name, "float32"))
    exact.load_state_dict(low.state_dict())
    assert not merge_if_exact(low)
    assert 1e-3 < largest_error(low, exact) < 0.1


def test_in_bfloat16_values_may_be_narrower_than_keys(monkeypatch):
    monkeypatch.setattr(attention, "_IN_PLACE_COST", 0)
    sizes = dict.fromkeys(("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 16)
    low, exact = (backbone_of("deepseek_v3", own, **sizes, num_key_value_heads=4) for own in ("bfloat16", "float32"))
    assert largest_error(low, exact) < 0.1


def test_torchs_default_type_does_not_matter():
    backbone = backbone_of("llama")
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert largest_error(backbone, backbone) < 2e-5
    finally:
        torch.set_default_dtype(torch.float32)


@needs("bfloat16")
def test_a_copy_follows_a_change_to_any_column():
    weight = torch.randn(16, 400, generator=torch.Generator().manual_seed(0)).bfloat16()
    copy = weights._current(None, bfloat16_product, [weight])
    for column in weight.T:
        column.zero_()
        earlier, copy = copy, weights._current(copy, bfloat16_product, [weight])
        assert copy is not earlier


@needs("int8")
@pytest.mark.parametrize("width", [96, 256, 37])
def test_an_int8_product_bears_an_outlier_and_ignores_the_other_tokens(width):
    torch.manual_seed(width)
    weight, inputs = torch.randn(40, width), torch.randn(6, width)
    inputs[1], inputs[2] = 0, 1e4 * inputs[2]
    # The outlier's own weights are small, as in a language model, so it is the other inputs that count.
    if width == 256:
        weight[:, 3], inputs[3, 3] = weight[:, 3] / 40, 40
    product, expected = int8_product(weight), inputs @ weight.T
    assert ((product(inputs) - expected).norm(dim=1) <= 0.04 * expected.norm(dim=1)).all()
    torch.testing.assert_close(product(inputs[4:5]), product(inputs)[4:5], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("has", "fast", "int8"),
    [(["bfloat16", "int8"], "bfloat16", "int8"), (["int8"], "int8", "int8"), ([], "float32", "float32")],
)
def test_a_cpu_gets_the_fastest_precision_that_it_has(monkeypatch, has, fast, int8):
    monkeypatch.setattr(precision, "has_instructions", has.__contains__)
    assert [chosen_precision(asked, False) for asked in ("fast", "int8", "auto")] == [fast, int8, "float32"]
    assert chosen_precision(torch.int8, False) == int8
    with pytest.raises(InputError, match=r"dtype must be .* but it is 'int4'"):
        chosen_precision("int4", False)


def test_without_the_instructions_bfloat16_weights_are_multiplied_in_float32(monkeypatch):
    monkeypatch.setattr(weights, "has_instructions", lambda _: False)
    if torch.backends.quantized.engine == "x86":
        assert largest_error(backbone_of("llama", "bfloat16"), backbone_of("llama")) < 2e-5
    assert largest_error(backbone_of("llama", "int8"), backbone_of("llama")) < 2e-5
    # Where the room for copies ends, the layers go on in bfloat16.
    monkeypatch.setattr(weights, "_MOST_BYTES", 40_000)
    monkeypatch.setattr(attention, "_IN_PLACE_COST", 0)
    assert largest_error(backbone_of("llama", "bfloat16"), backbone_of("llama")) < 0.1


@pytest.mark.parametrize("name", LOW)
def test_a_head_runs_in_the_precision_that_it_learned_in(tmp_path, monkeypatch, name):
    backbone, rows, head = tmp_path / "backbone", tmp_path / "rows.jsonl", tmp_path / "head"
    tiny_backbone().bfloat16().save_pretrained(backbone)
    tiny_tokenizer().save_pretrained(backbone)
    write_table(labelled_rows(20), rows)
    main(["fit", "--model", str(backbone), "--data", str(rows), "--out", str(head), "--dtype", name])
    own, plain = CalibratedCausalLM.from_pretrained(head), CalibratedCausalLM.from_pretrained(head, dtype="float32")
    assert (precision_of(own.backbone), precision_of(plain.backbone)) == (name, "float32")
    assert own.digest() != plain.digest()
    with monkeypatch.context() as patch:
        patch.setattr(precision, "has_instructions", lambda _: False)
        assert CalibratedCausalLM.from_pretrained(head).digest() == plain.digest()
    with monkeypatch.context() as patch:  # A GPU takes the checkpoint's type, whatever its host's CPU has.
        asked, load = [], loading._load_backbone
        patch.setattr(loading, "_load_backbone", lambda *given: asked.append(given[-1]["dtype"]) or load(*given))
        patch.setattr(torch.accelerator, "is_available", lambda: True)
        CalibratedCausalLM.from_pretrained(head, device_map={"": "cpu"})
        assert asked == ["auto"]
    # An earlier release recorded none.
    config = json.loads((file := head / "calibration_config.json").read_text())
    del config["backbone"]["precision"]
    file.write_text(json.dumps(config))
    assert CalibratedCausalLM.from_pretrained(head).digest() == plain.digest()
