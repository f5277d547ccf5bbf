"""Heads with random weights, for tests of loading and saving that need no training."""

import torch
from peft import LoraConfig

from rapcal_hf import CalibratedCausalLM
from tests.support.tiny import SHORT_PROMPT, labelled_rows

ROWS = labelled_rows(4, seed=5)


def random_head(backbone, *, lora=False, seed=0, **options):
    """A model whose head, and LoRA if any, each move the confidences. `lora` may hold `LoraConfig`'s keywords."""
    model = CalibratedCausalLM.from_pretrained(backbone, **{**SHORT_PROMPT, **options})
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        config = LoraConfig(**{"r": 2, **({} if lora is True else lora)}) if lora else None
        model.new_head("mlp", peft_config=config)
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                weight.normal_(std=0.05)
    model.head.config.training = {"stage": "fit", "rows": 1}
    return model
