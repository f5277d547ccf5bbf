"""Finding the weights of a backbone's MLP blocks, which the paper's LoRA adapts."""

import copy
import re
from collections.abc import Sequence

from peft import LoraConfig, PeftConfig, PeftModel
from torch import nn
from transformers.pytorch_utils import Conv1D

from rapcal_hf.backends.architecture import Backbone, decoder_layers
from rapcal_hf.errors import InputError

# An MLP is known by its own name or by its class's: Nemotron-H calls every block `mixer`.
_MLP = re.compile(r"mlp|feed_?forward|ffn|moe$|experts$|^fc\d$|^(intermediate|output)$", re.IGNORECASE)
_NOT_MLP = re.compile(r"attn|attention|router|lora_|base_layer|(^|\.)gate$|shared_expert_gate")


def with_mlp_targets(config: PeftConfig, backbone: Backbone) -> PeftConfig:
    """A copy of `config`. If it is a LoRA that names no targets, it gets the MLP weights, not PEFT's default."""
    config = copy.deepcopy(config)
    config.task_type = config.task_type or "CAUSAL_LM"
    if not isinstance(config, LoraConfig) or config.target_modules or config.target_parameters:
        return config
    plain = backbone.get_base_model() if isinstance(backbone, PeftModel) else backbone
    layers = decoder_layers(plain)
    stack = next(name for name, module in plain.named_modules() if module is layers)
    # Full names: GPT-2 has a `c_proj` in attention too.
    weights = {
        name: module.get_base_layer() if hasattr(module, "get_base_layer") else module
        for name, module in layers.named_modules(prefix=stack)
        if not _NOT_MLP.search(name) and _is_in_mlp(layers, name.removeprefix(stack).split(".")[1:])
    }
    modules = {name: module for name, module in weights.items() if isinstance(module, nn.Linear | Conv1D)}
    # The experts of a mixture are stacked parameters, not modules.
    experts = [
        f"{name}.{own}"
        for name, module in weights.items()
        for own, parameter in module.named_parameters(recurse=False)
        if parameter.ndim == 3 and name.endswith("experts")
    ]
    if not modules and not experts:
        raise InputError(f"Found no MLP weights in {type(plain).__name__}. Name them in target_modules.")
    config.target_modules, config.target_parameters = set(modules), experts or None
    config.fan_in_fan_out = any(isinstance(module, Conv1D) for module in modules.values())
    config.lora_dropout = 0.0 if experts else config.lora_dropout
    return config


def _is_in_mlp(module: nn.Module, path: Sequence[str]) -> bool:
    for name in path:
        module = getattr(module, name)
        if _MLP.search(name) or type(module).__name__.endswith(("MLP", "MoE")):
            return True
    return False
