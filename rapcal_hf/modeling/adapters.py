"""LoRA beside a head: choosing the MLP weights, and attaching, saving and switching PEFT adapters."""

import copy
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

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
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from rapcal_hf.backends.architecture import Backbone, decoder_layers, text_config
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.storage import ADAPTER_FILES, read_tensors

Tensors: TypeAlias = Mapping[str, torch.Tensor]
# An MLP is known by its own name or by its class's: Nemotron-H calls every block `mixer`.
_MLP = re.compile(r"mlp|feed_?forward|ffn|moe$|experts$|^fc\d$|^(intermediate|output)$", re.IGNORECASE)
_NOT_MLP = re.compile(r"attn|attention|router|lora_|base_layer|(^|\.)gate$|shared_expert_gate")
# These initialisations subtract the new adapter from the backbone's weights.
_REWRITING_STARTS = ("pissa", "olora", "corda", "loftq", "lora_ga")


def with_mlp_targets(config: PeftConfig, backbone: Backbone) -> PeftConfig:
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


def _require_readable(config: PeftConfig) -> None:
    if config.is_prompt_learning:
        raise InputError(f"{type(config).__name__} adds tokens to the prompt, which heads cannot read. Use LoRA.")


def _rewriting_settings(config: PeftConfig) -> list[str]:
    rewrites = {
        "bias": getattr(config, "bias", "none") != "none",
        "init_lora_weights": str(getattr(config, "init_lora_weights", "")).lower().startswith(_REWRITING_STARTS),
        "layer_replication": getattr(config, "layer_replication", None),
    }
    return [name for name, is_set in rewrites.items() if is_set]


def _require_separable(config: PeftConfig) -> None:
    """Heads share their backbone, so an adapter must leave it as it was when it is switched off."""
    _require_readable(config)
    for name in _rewriting_settings(config):
        raise InputError(
            f"{name}={getattr(config, name)!r} changes the backbone itself, which a head must leave as it is. "
            "Keep that setting at its default."
        )


def attach(backbone: Backbone, config: PeftConfig, name: str) -> PeftModel:
    """Add an adapter, in place as PEFT does. If PEFT fails halfway, what it has added goes again."""
    is_first = not isinstance(backbone, PeftModel)
    try:
        adapted = get_peft_model(backbone, config, adapter_name=name) if is_first else backbone
        if not is_first:
            adapted.add_adapter(name, config)
        # Beside an offloaded weight, PEFT makes an adapter that has no values and takes none.
        _require_in_memory(dict(adapted.named_parameters()), name)
        return adapted
    except Exception:
        if is_first:
            remove_layers(backbone, merge=False)
        else:
            for layer in [module for module in backbone.modules() if isinstance(module, BaseTunerLayer)]:
                layer.delete_adapter(name)
            _remove_empty_layers(backbone)
        raise


def _require_in_memory(weights: Tensors, adapter: str | None = None) -> None:
    for name, weight in weights.items():
        if weight.is_meta and (adapter is None or adapter in name.split(".")):
            raise InputError(
                f"A LoRA cannot be used on a layer that is offloaded to the disk or the CPU, as that of {name} is. "
                "Give a device_map that keeps those layers on a device, or use a smaller type or quantisation."
            )


def load_fine_tuning(backbone: PreTrainedModel, config: PeftConfig, tensors: Tensors) -> PeftModel:
    """Put a saved adapter on a model that was loaded for it alone. It may have changed the vocabulary's size."""
    _require_readable(config)
    embedding = next(name for name, module in backbone.named_modules() if module is backbone.get_input_embeddings())
    is_embedding = re.compile(rf"\.{re.escape(embedding)}\.(\w+\.)*weight$")
    sizes = [len(tensor) for key, tensor in tensors.items() if is_embedding.search(key)]
    # The random start is overwritten at once, and must not move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        if sizes and sizes[0] != text_config(backbone).vocab_size:
            # PEFT does not always save the output layer's new rows. They start as the mean of the others.
            backbone.resize_token_embeddings(sizes[0], mean_resizing=True)
        config.base_model_name_or_path = backbone.config.name_or_path
        try:
            tuned = attach(backbone, config, "default")
            missing = set_peft_model_state_dict(tuned, dict(tensors)).missing_keys
        except (RuntimeError, IndexError) as error:
            raise InputError(
                f"The LoRA does not fit its base model {backbone.config.name_or_path}: {error}"
            ) from error
    if missing := [key for key in missing if tuned.base_model.prefix in key and key in dict(tuned.named_parameters())]:
        raise InputError(f"The LoRA on {backbone.config.name_or_path} lacks the tensor {missing[0]}.")
    return tuned


def remove_layers(backbone: Backbone, *, merge: bool) -> None:
    """Take PEFT's layers out of a model that no `PeftModel` wraps, keeping their effect if `merge`."""
    if merge:
        _untie_adapted_weights(backbone)
    _unwrap(backbone, merge)
    vars(backbone).pop("peft_config", None)
    backbone._hf_peft_config_loaded = False


def _unwrap(module: nn.Module, merge: bool) -> nn.Module:
    if isinstance(module, AuxiliaryTrainingWrapper):
        return module.unload_and_optionally_merge_module(merge, False, None) if merge else module.original_module
    if isinstance(module, BaseTunerLayer):
        if merge:
            module.merge()
        return _unwrap(module.base_layer, merge)
    for name, child in module.named_children():
        setattr(module, name, _unwrap(child, merge))
    return module


def _untie_adapted_weights(backbone: nn.Module) -> None:
    """Merged into a tied weight, a LoRA on the embeddings would change the output layer too."""
    uses = Counter(id(weight) for _, weight in backbone.named_parameters(remove_duplicate=False))
    for layer in [module.get_base_layer() for module in backbone.modules() if isinstance(module, BaseTunerLayer)]:
        weights = dict(layer.named_parameters(recurse=False))
        _require_in_memory(weights)
        if "weight" in weights and uses[id(layer.weight)] > 1:
            layer.weight = nn.Parameter(layer.weight.detach().clone())


def detach(backbone: Backbone, name: str) -> Backbone:
    """Remove an adapter. With the last one goes PEFT's wrapper."""
    if len(backbone.peft_config) == 1:
        plain = backbone.unload()
        vars(plain).pop("peft_config", None)
        return plain
    backbone.base_model.set_adapter(next(other for other in backbone.peft_config if other != name))
    backbone.delete_adapter(name)
    _remove_empty_layers(backbone)
    return backbone


def _remove_empty_layers(backbone: Backbone) -> None:
    """PEFT keeps its wrapper around a weight whose last adapter has gone."""
    for name, module in reversed(list(backbone.named_modules())):
        if isinstance(module, BaseTunerLayer) and not any(
            getattr(module, n, None) for n in module.adapter_layer_names
        ):
            backbone.set_submodule(name, module.base_layer)


def activate(backbone: Backbone, name: str | None) -> None:
    """Use the adapter `name` alone, or none, and leave every weight frozen."""
    if isinstance(backbone, PeftModel):
        if name is None:
            backbone.base_model.disable_adapter_layers()
        else:
            backbone.base_model.enable_adapter_layers()
            backbone.set_adapter(name)
    backbone.requires_grad_(False)


def merge_if_exact(backbone: Backbone) -> bool:
    """Add the active LoRA to the weights, in place, unless that would change more than float32's rounding."""
    layers = [module for module in backbone.modules() if isinstance(module, BaseTunerLayer)]
    # A tied weight would carry the update elsewhere, and fewer bits would round a small one away.
    uses = Counter(id(weight) for _, weight in backbone.named_parameters(remove_duplicate=False))
    exact = bool(layers) and all(_is_plain_float32_lora(layer) and uses[id(layer.weight)] == 1 for layer in layers)
    if exact:
        backbone.merge_adapter()
    return exact


def _is_plain_float32_lora(layer: BaseTunerLayer) -> bool:
    if type(layer) is not lora.Linear or layer.lora_variant or any(layer.lora_bias.values()):
        return False
    return (
        type(layer.base_layer) in (nn.Linear, Conv1D)
        and layer.weight.dtype == torch.float32
        and not layer.weight.is_meta
    )


def adapter_tensors(backbone: Backbone, name: str, state_dict: dict[str, Any] | None = None) -> dict[str, Any]:
    return get_peft_model_state_dict(backbone, state_dict, adapter_name=name, save_embedding_layers=False)


def save_adapter(backbone: Backbone, name: str, folder: Path, state_dict: dict[str, Any] | None, **about: Any) -> None:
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


def load_adapter_weights(backbone: Backbone, name: str, folder: Path) -> None:
    """Load in place, and strictly: PEFT only warns of a missing tensor and keeps its random one."""
    tensors = read_tensors(folder / ADAPTER_FILES[1], adapter_tensors(backbone, name))
    set_peft_model_state_dict(backbone, tensors, adapter_name=name)
