"""Attaching, switching, merging and removing PEFT adapters, in place."""

from collections import Counter

import torch
from peft import PeftConfig, PeftModel, get_peft_model
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper
from torch import nn
from transformers.pytorch_utils import Conv1D

from rapcal_hf.backends.architecture import Backbone
from rapcal_hf.backends.engine.precision import INT8, precision_of
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import Tensors

# These initialisations subtract the new adapter from the backbone's weights.
_REWRITING_STARTS = ("pissa", "olora", "corda", "loftq", "lora_ga")


def tuner_layers(module: nn.Module) -> list[BaseTunerLayer]:
    """The layers that PEFT has put around the weights that it adapts."""
    return [layer for layer in module.modules() if isinstance(layer, BaseTunerLayer)]


def auxiliary_layers(module: nn.Module) -> list[AuxiliaryTrainingWrapper]:
    """The layers that PEFT has put around the weights that it trains whole, or row by row."""
    return [layer for layer in module.modules() if isinstance(layer, AuxiliaryTrainingWrapper)]


def require_readable(config: PeftConfig) -> None:
    """Reject the kinds of adapter that move a reply's tokens from their positions."""
    if config.is_prompt_learning:
        raise InputError(f"{type(config).__name__} adds tokens to the prompt, which heads cannot read. Use LoRA.")


def rewriting_setting(config: PeftConfig) -> str | None:
    """The first setting, if any, by which this adapter changes the backbone's own weights or layers."""
    rewrites = {
        "bias": getattr(config, "bias", "none") != "none",
        "init_lora_weights": str(getattr(config, "init_lora_weights", "")).lower().startswith(_REWRITING_STARTS),
        "layer_replication": getattr(config, "layer_replication", None),
    }
    return next((name for name, is_set in rewrites.items() if is_set), None)


def require_separable(config: PeftConfig) -> None:
    """Heads share their backbone, so an adapter must leave it as it was when it is switched off."""
    require_readable(config)
    if name := rewriting_setting(config):
        raise InputError(
            f"{name}={getattr(config, name)!r} changes the backbone itself, which a head must leave as it is. "
            "Keep that setting at its default."
        )


def attach(backbone: Backbone, config: PeftConfig, name: str) -> PeftModel:
    """Add an adapter, in place as PEFT does. If PEFT fails halfway, what it has added is removed."""
    is_first = not isinstance(backbone, PeftModel)
    try:
        if is_first:
            adapted = get_peft_model(backbone, config, adapter_name=name)
        else:
            backbone.add_adapter(name, config)
            adapted = backbone
        # Beside an offloaded weight, PEFT makes an adapter that has no values and takes none.
        require_in_memory(dict(adapted.named_parameters()), name)
        return adapted
    except Exception as error:
        if is_first:
            remove_layers(backbone, merge=False)
        else:
            for layer in tuner_layers(backbone):
                layer.delete_adapter(name)
            _remove_empty_layers(backbone)
        if isinstance(error, ValueError | TypeError) and not isinstance(error, InputError):
            raise InputError(f"PEFT cannot add this adapter: {error}") from error
        raise


def require_in_memory(weights: Tensors, adapter: str | None = None) -> None:
    """Reject offloaded weights: any of these, or those that belong to `adapter`."""
    for name, weight in weights.items():
        if weight.is_meta and (adapter is None or adapter in name.split(".")):
            raise InputError(
                f"A LoRA cannot be used on a layer that is offloaded to the disk or the CPU, as that of {name} is. "
                "Give a device_map that keeps those layers on a device, or use a smaller type or quantisation."
            )


def remove_layers(backbone: nn.Module, *, merge: bool) -> None:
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
    tied = _tied_weights(backbone)
    for layer in [tuner.get_base_layer() for tuner in tuner_layers(backbone)]:
        weights = dict(layer.named_parameters(recurse=False))
        require_in_memory(weights)
        if weights.get("weight") in tied:
            layer.weight = nn.Parameter(layer.weight.detach().clone())


def _tied_weights(backbone: nn.Module) -> set[nn.Parameter]:
    uses = Counter(weight for _, weight in backbone.named_parameters(remove_duplicate=False))
    return {weight for weight, count in uses.items() if count > 1}


def detach(backbone: Backbone, name: str) -> Backbone:
    """Remove an adapter. PEFT's wrapper is removed with the last one."""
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


def activate(backbone: Backbone, names: list[str]) -> None:
    """Activate only these adapters, or none, and leave every weight frozen."""
    if isinstance(backbone, PeftModel):
        if not names:
            backbone.base_model.disable_adapter_layers()
        else:
            backbone.base_model.enable_adapter_layers()
            backbone.set_adapter(names[0])
            backbone.base_model.set_adapter(names)  # A `PeftModel` itself takes only one.
    backbone.requires_grad_(False)


def merge_if_exact(backbone: Backbone) -> bool:
    """Add the active LoRA to the weights, in place, unless that would change more than float32's rounding."""
    layers = [] if precision_of(backbone) == INT8 else tuner_layers(backbone)
    # A tied weight would carry the update elsewhere, and fewer bits would round a small one away.
    tied = _tied_weights(backbone)
    exact = bool(layers) and all(_is_plain_float32_lora(layer) and layer.weight not in tied for layer in layers)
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
