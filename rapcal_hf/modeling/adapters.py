"""LoRA beside a head: choosing the MLP weights, and attaching, saving and switching PEFT adapters."""

import copy
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from peft import (
    LoraConfig,
    PeftConfig,
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper
from safetensors.torch import save_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from rapcal_hf.backends.architecture import decoder_layers
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.storage import ADAPTER_FILES, read_tensors

_NOT_MLP = re.compile(r"attn|attention|router|lora_|base_layer|(^|\.)gate$|shared_expert_gate")
# These initialisations subtract the new adapter from the backbone's weights.
_REWRITING_STARTS = ("pissa", "olora", "corda", "loftq", "lora_ga")


def with_mlp_targets(config: PeftConfig, backbone: Any) -> PeftConfig:
    """A copy of `config`. If it is a LoRA that names no targets, it gets the MLP weights, not PEFT's default."""
    config = copy.deepcopy(config)
    _require_separable(config)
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
        if not _NOT_MLP.search(name)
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


def _require_separable(config: PeftConfig) -> None:
    """Heads share their backbone, so an adapter must leave it as it was when it is switched off."""
    if config.is_prompt_learning:
        raise InputError(f"{type(config).__name__} adds tokens to the prompt, which heads cannot read. Use LoRA.")
    rewrites = {
        "bias": getattr(config, "bias", "none") != "none",
        "init_lora_weights": str(getattr(config, "init_lora_weights", "")).lower().startswith(_REWRITING_STARTS),
        "layer_replication": getattr(config, "layer_replication", None),
    }
    for name in filter(rewrites.get, rewrites):
        raise InputError(
            f"{name}={getattr(config, name)!r} changes the backbone itself, which a head must leave as it is. "
            "Keep that setting at its default."
        )


def attach(backbone: Any, config: PeftConfig, name: str) -> PeftModel:
    """Add an adapter, in place as PEFT does. If PEFT fails halfway, what it has added goes again."""
    is_first = not isinstance(backbone, PeftModel)
    try:
        if is_first:
            return get_peft_model(backbone, config, adapter_name=name)
        backbone.add_adapter(name, config)
        return backbone
    except Exception:
        if is_first:
            remove_layers(backbone, merge=False)
        else:
            for layer in [module for module in backbone.modules() if isinstance(module, BaseTunerLayer)]:
                layer.delete_adapter(name)
            _remove_empty_layers(backbone)
        raise


def remove_layers(backbone: Any, *, merge: bool) -> None:
    """Take PEFT's layers out of a model that no `PeftModel` wraps, keeping their effect if `merge`."""
    for name, module in reversed(list(backbone.named_modules())):
        if isinstance(module, AuxiliaryTrainingWrapper):
            plain = module.unload_and_optionally_merge_module(merge, False, None) if merge else module.original_module
            backbone.set_submodule(name, plain)
        elif isinstance(module, BaseTunerLayer):
            if merge:
                module.merge()
            backbone.set_submodule(name, module.get_base_layer())
    vars(backbone).pop("peft_config", None)
    backbone._hf_peft_config_loaded = False


def detach(backbone: Any, name: str) -> Any:
    """Remove an adapter. With the last one goes PEFT's wrapper."""
    if len(backbone.peft_config) == 1:
        plain = backbone.unload()
        vars(plain).pop("peft_config", None)
        return plain
    backbone.base_model.set_adapter(next(other for other in backbone.peft_config if other != name))
    backbone.delete_adapter(name)
    _remove_empty_layers(backbone)
    return backbone


def _remove_empty_layers(backbone: Any) -> None:
    """PEFT keeps its wrapper around a weight whose last adapter has gone."""
    for name, module in reversed(list(backbone.named_modules())):
        if isinstance(module, BaseTunerLayer) and not any(
            getattr(module, n, None) for n in module.adapter_layer_names
        ):
            backbone.set_submodule(name, module.base_layer)


def activate(backbone: Any, name: str | None) -> None:
    """Use the adapter `name` alone, or none, and leave every weight frozen."""
    if isinstance(backbone, PeftModel):
        if name is None:
            backbone.base_model.disable_adapter_layers()
        else:
            backbone.base_model.enable_adapter_layers()
            backbone.set_adapter(name)
    backbone.requires_grad_(False)


def merge_if_exact(backbone: Any) -> bool:
    """Add the active LoRA to the weights, in place, unless that would change more than float32's rounding."""
    layers = [module for module in backbone.modules() if isinstance(module, BaseTunerLayer)]
    # A tied weight would carry the update elsewhere, and fewer bits would round a small one away.
    uses = Counter(id(weight) for _, weight in backbone.named_parameters(remove_duplicate=False))
    exact = bool(layers) and all(_is_plain_float32_lora(layer) and uses[id(layer.weight)] == 1 for layer in layers)
    if exact:
        backbone.merge_adapter()
    return exact


def _is_plain_float32_lora(layer: Any) -> bool:
    if type(layer) is not lora.Linear or layer.lora_variant or any(layer.lora_bias.values()):
        return False
    return (
        type(layer.base_layer) in (nn.Linear, Conv1D)
        and layer.weight.dtype == torch.float32
        and not layer.weight.is_meta
    )


def adapter_tensors(backbone: Any, name: str, state_dict: dict[str, Any] | None = None) -> dict[str, Any]:
    return get_peft_model_state_dict(backbone, state_dict, adapter_name=name, save_embedding_layers=False)


def save_adapter(backbone: Any, name: str, folder: Path, state_dict: dict[str, Any] | None, **about: Any) -> None:
    """Write PEFT's two files at the top of `folder`, whatever the adapter is called."""
    config = copy.deepcopy(backbone.peft_config[name])
    vars(config).update(inference_mode=True, **about)
    config.save_pretrained(str(folder))
    tensors = {key: value.contiguous().cpu() for key, value in adapter_tensors(backbone, name, state_dict).items()}
    save_file(tensors, folder / ADAPTER_FILES[1], metadata={"format": "pt"})


def read_adapter_config(folder: Path) -> PeftConfig:
    try:
        config = PeftConfig.from_peft_type(**json.loads((folder / ADAPTER_FILES[0]).read_bytes()))
        _require_separable(config)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HeadError(
            f"Could not read {folder / ADAPTER_FILES[0]}: {error}. Copy or download the head again."
        ) from error
    # The backbone has been checked. PEFT would warn of any other spelling of its name.
    config.base_model_name_or_path = config.revision = None
    return config


def load_adapter_weights(backbone: Any, name: str, folder: Path) -> None:
    """Load in place, and strictly: PEFT only warns of a missing tensor and keeps its random one."""
    tensors = read_tensors(folder / ADAPTER_FILES[1], adapter_tensors(backbone, name))
    set_peft_model_state_dict(backbone, tensors, adapter_name=name)
