"""Recording which backbone a head was trained on, and checking it later. PEFT checks nothing of the kind."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from rapcal_hf.backends.architecture import decoder_layers, text_config
from rapcal_hf.backends.prompts import Prompter
from rapcal_hf.errors import HeadError
from rapcal_hf.tasks.prompt_config import PromptConfig

logger = logging.getLogger(__name__)
_SAMPLED_VALUES = 8
# bfloat16 keeps 8 bits, so a weight moves by at most 0.4% between any two floating-point types.
_TOLERANCE = 0.01
_SIZES = ("model_type", "hidden_size", "num_hidden_layers", "vocab_size")
LOCATION = ("name", "is_local", "revision", "subfolder")
DESCRIPTION = (*LOCATION, *_SIZES, "quantization", "weights", "prompt_digest")


def describe_backbone(backbone: Any, revision: str | None = None) -> dict[str, Any]:
    config, name = text_config(backbone), backbone.config.name_or_path
    is_local = not name or Path(name).is_absolute() or Path(name).is_dir()
    quantisation = getattr(backbone.config, "quantization_config", None)
    if quantisation is not None:
        settings = quantisation if isinstance(quantisation, dict) else quantisation.to_dict()
        bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else settings.get("bits")
        quantisation = f"{getattr(settings['quant_method'], 'value', settings['quant_method'])}, {bits} bits"
    return {
        "name": str(Path(name).resolve()) if name and is_local else name or None,
        "is_local": is_local,
        "revision": revision,
        "model_type": config.model_type,
        "hidden_size": config.hidden_size,
        "num_hidden_layers": config.num_hidden_layers,
        "vocab_size": config.vocab_size,
        "quantization": quantisation,
        "weights": _sample_weights(backbone),
    }


def prompt_digest(tokenizer: Any, prompt: PromptConfig) -> str:
    """Changes when the tokenizer or its chat template would give the head other tokens to read."""
    prompter = Prompter(tokenizer, prompt)
    ids = prompter.tokenise([prompter.render_hidden({"question": "Où is the 3rd café, Dr. Zhang?"})])
    return hashlib.sha256(repr(ids).encode()).hexdigest()[:16]


def check_backbone(recorded: Mapping[str, Any], found: Mapping[str, Any], head: str) -> None:
    """Raise unless the backbone described by `found` is the one that `head` was trained on."""
    faults = [f"{key} is {found[key]}, not {recorded[key]}" for key in _SIZES if found[key] != recorded[key]]
    if not faults and not _same_weights(recorded["weights"], found["weights"]):
        faults = ["its weights are different"]
    if not faults and found["prompt_digest"] != recorded["prompt_digest"]:
        faults = ["its tokenizer or chat template gives another prompt"]
    if faults:
        revision = f" (revision {recorded['revision']})" if recorded["revision"] else ""
        raise HeadError(
            f"The head {head} was trained on the backbone {recorded['name'] or 'that its author had on disk'}"
            f"{revision}, and {found['name'] or 'the one given'} does not match it: {'; '.join(faults)}. Load "
            "it with its own backbone, or train a head for this one with `rapcal fit` or `rapcal adapt`."
        )
    if found["quantization"] != recorded["quantization"]:
        logger.warning(
            "The head %s was trained with quantisation '%s' and runs with '%s'. Check its confidences on "
            "labelled rows.",
            head,
            recorded["quantization"] or "none",
            found["quantization"] or "none",
        )


def _sample_weights(backbone: Any) -> dict[str, list[float]]:
    """A few values of the embeddings and of the outer layers' weights, leaving out adapters and packed bits."""
    layers = decoder_layers(backbone)
    parts = {"embeddings": backbone.get_input_embeddings(), "first": layers[0], "last": layers[-1]}
    sample = {}
    for part, module in parts.items():
        for name, weight in module.named_parameters():
            is_plain = type(weight) is torch.nn.Parameter and weight.is_floating_point() and not weight.is_meta
            if is_plain and weight.element_size() > 1 and "lora_" not in name and "modules_to_save" not in name:
                at = torch.arange(_SAMPLED_VALUES) * (weight.numel() - 1) // (_SAMPLED_VALUES - 1)
                key = name.replace("base_layer.", "").replace("original_module.", "")
                values = weight.detach().flatten()[at.to(weight.device)].tolist()
                sample[f"{part}.{key}"] = [float(f"{value:.5g}") for value in values]
    return sample


def _same_weights(recorded: Mapping[str, list[float]], found: Mapping[str, list[float]]) -> bool:
    return all(
        torch.allclose(torch.tensor(recorded[name]), torch.tensor(found[name]), rtol=_TOLERANCE, atol=1e-6)
        for name in recorded.keys() & found.keys()
    )
