"""Heads with random weights, for tests of loading and saving that need no training."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from rapcal_hf import CalibratedCausalLM
from tests.support.tiny import SHORT_PROMPT, labelled_rows, tiny_tokenizer

ROWS = labelled_rows(4, seed=5)


def random_head(backbone, *, lora=False, seed=0, **options):
    """A model whose head, and LoRA if any, each move the confidences. `lora` may hold `LoraConfig`'s keywords."""
    model = CalibratedCausalLM.from_pretrained(backbone, **{**SHORT_PROMPT, **options})
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        config = LoraConfig(**{"r": 2, **({} if lora is True else lora)}) if lora else None
        model.new_head("mlp", peft_config=config)
        for name, weight in model.named_parameters():
            if lora and f"lora_B.{model.adapter_name}." in name:
                weight.normal_(std=0.05)
    model.head.config.training = {"stage": "fit", "rows": 1}
    return model


def fine_tuned(backbone, new_token=None, seed=0, **lora):
    """A user's own `PeftModel`, whose adapter moves the logits, and its tokenizer."""
    base, tokenizer = AutoModelForCausalLM.from_pretrained(backbone), tiny_tokenizer()
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        if new_token:
            tokenizer.add_tokens([new_token])
            base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        tuned = get_peft_model(
            base, LoraConfig(**{"r": 2, "target_modules": ["up_proj"], **lora}, task_type="CAUSAL_LM")
        )
        for weight in tuned.parameters():
            if weight.requires_grad:
                weight.add_(0.05 * torch.randn_like(weight))
    return tuned.eval(), tokenizer
