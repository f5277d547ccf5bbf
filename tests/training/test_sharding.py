"""The model under FSDP without our trainers. tests/test_distributed.py trains with it."""

import socket
from types import SimpleNamespace

import pytest
import torch
from accelerate import PartialState
from accelerate.utils import FullyShardedDataParallelPlugin, fsdp2_prepare_model
from peft import LoraConfig
from torch import distributed

from rapcal_hf import CalibratedCausalLM, PromptConfig
from tests.support.tiny import SHORT_PROMPT, labelled_rows, tiny_backbone, tiny_tokenizer


@pytest.fixture
def accelerator(monkeypatch):
    """What `fsdp2_prepare_model` reads of one rank under bf16. A real `Accelerator` turns FSDP off on a CPU."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    state = PartialState(cpu=True)
    plugin = FullyShardedDataParallelPlugin(fsdp_version=2, auto_wrap_policy="transformer_based_wrap")
    plugin.set_mixed_precision("bf16")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield SimpleNamespace(
        state=SimpleNamespace(fsdp_plugin=plugin), mixed_precision="bf16", is_main_process=True, device=state.device
    )
    distributed.destroy_process_group()


@pytest.mark.skipif(torch.accelerator.is_available(), reason="FSDP would move the model to the accelerator")
@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_a_model_with_tied_embeddings_runs_sharded_in_bfloat16(accelerator, kind):
    model = CalibratedCausalLM(tiny_backbone(tie_word_embeddings=True), tiny_tokenizer(), PromptConfig(**SHORT_PROMPT))
    model.new_head(kind, peft_config=LoraConfig(r=2))
    rows = labelled_rows(3)
    batch = model.encode(rows, [row["prediction"] for row in rows])
    expected = model(**batch).confidence_logits
    found = fsdp2_prepare_model(accelerator, model)(**batch).confidence_logits
    torch.testing.assert_close(found, expected, rtol=0.05, atol=0.05)
    found.sum().backward()
    assert all(parameter.grad is not None for parameter in model.head.parameters())
