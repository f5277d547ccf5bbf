"""Recording which backbone a head was trained on, and checking it later. PEFT checks nothing of the kind."""

import copy
import hashlib
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypeAlias, TypedDict

import torch
from accelerate.utils import align_module_device
from torch import nn
from transformers import PreTrainedTokenizerBase

from rapcal_hf.backends.architecture import Backbone, decoder_layers, text_config
from rapcal_hf.backends.engine.precision import precision_of
from rapcal_hf.backends.prompts import Prompter
from rapcal_hf.core.prompt_config import PromptConfig, UnopenedPromptConfig
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.modeling.adapters import auxiliary_layers, remove_layers, tuner_layers
from rapcal_hf.modeling.loading import base_tokenizer, hub_location

logger = logging.getLogger(__name__)
WeightSample: TypeAlias = dict[str, list[float]]
# The arguments of each token's `AddedToken`, with its `id`.
AddedTokens: TypeAlias = list[dict[str, object]]
_SAMPLED_VALUES = 8
# bfloat16 keeps 8 bits, so a weight moves by at most 0.4% between any two floating-point types.
_TOLERANCE = 0.01
# Where a merged LoRA nearly cancels a weight, the rounding is that of a usual one. This is a share of their mean size.
_NEAR_ZERO = 0.002
_SETTINGS = ("hidden_act", "hidden_activation", "activation_function", "rope_type", "rope_theta", "factor")
TOKENIZER_SETTINGS = ("chat_template", "bos_token", "eos_token", "pad_token")
_ADAPTER_WEIGHT = re.compile("lora_|modules_to_save|trainable_tokens_")
_ADAPTER_WRAPPER = re.compile(r"(base_layer|original_module|token_adapter)\.")


class OtherBackboneError(HeadError):
    """A head was trained on another model. `path` is where this one lies, if a new head can be trained there."""

    path: str | None = None


class TokenizerChanges(TypedDict, total=False):
    """What a fine-tuning did to its base model's tokenizer: new tokens, and another template or special token."""

    added_tokens: AddedTokens
    tokenizer_settings: dict[str, object]


class BackboneDescription(TokenizerChanges):
    """What a head's config holds under `backbone`.

    Attributes:
        name: The id on the Hub, or with `is_local` the folder.
        weights: A few values of each weight in the embeddings and in every layer.
        settings: Those of its config that change what the same weights compute. Before format 4 there are none.
        precision: What the backbone computed in as the head learned, such as `float32` or `int8`. From format 5.
        prompt_digest: A hash of the tokens that the head's prompt gives for one fixed question.
        is_fine_tuned: Whether the adapter that is saved with the head came with the model, and is not the head's own.
        is_stacked: Whether the head has both: the model's adapter, and its own on top.
    """

    name: str | None
    is_local: bool
    revision: str | None
    subfolder: str | None
    model_type: str
    hidden_size: int
    num_hidden_layers: int
    vocab_size: int
    quantization: str | None
    weights: WeightSample
    prompt_digest: str
    settings: NotRequired[dict[str, object]]
    precision: NotRequired[str]
    is_fine_tuned: NotRequired[bool]
    is_stacked: NotRequired[bool]


def describe_backbone(
    backbone: Backbone, tokenizer: PreTrainedTokenizerBase, prompt: PromptConfig
) -> BackboneDescription:
    """The description that a head stores, and later checks its backbone against."""
    config, name, location = text_config(backbone), backbone.config.name_or_path, hub_location(backbone)
    is_local = not name or Path(name).is_absolute() or Path(name).is_dir()
    return BackboneDescription(
        name=str(Path(name).resolve()) if name and is_local else name or None,
        is_local=is_local,
        revision=location["revision"],
        subfolder=location["subfolder"],
        model_type=config.model_type,
        hidden_size=config.hidden_size,
        num_hidden_layers=config.num_hidden_layers,
        vocab_size=config.vocab_size,
        quantization=_quantisation(backbone),
        precision=precision_of(backbone),
        weights=_sample_weights(backbone),
        settings=_settings(backbone),
        prompt_digest=_prompt_digest(tokenizer, prompt),
    )


def tokenizer_changes(backbone: Backbone, tokenizer: PreTrainedTokenizerBase) -> TokenizerChanges:
    """How `tokenizer` differs from the base model's. If that is not on this machine, all may have changed."""
    try:
        base = base_tokenizer(backbone, local_files_only=True, trust_remote_code=False)
    except InputError:
        base = None
    known, added = {} if base is None else base.get_vocab(), sorted(tokenizer.added_tokens_decoder.items())
    settings = {name: getattr(tokenizer, name) for name in TOKENIZER_SETTINGS}
    return TokenizerChanges(
        added_tokens=[{"id": index, **token.__getstate__()} for index, token in added if token.content not in known],
        tokenizer_settings={name: value for name, value in settings.items() if value != getattr(base, name, None)},
    )


def learned_prompt(
    recorded: BackboneDescription, tokenizer: PreTrainedTokenizerBase, prompt: PromptConfig, head: str
) -> PromptConfig:
    """`prompt`, rendered as it was when the head was trained."""
    unopened = UnopenedPromptConfig(**vars(prompt))
    if _prompt_digest(tokenizer, prompt) != recorded["prompt_digest"] == _prompt_digest(tokenizer, unopened):
        logger.warning(
            "The head %s was trained with a prompt that does not open the reply as the model's chat template does. "
            "It keeps that prompt; a head that is trained again on the plain backbone may get better answers.",
            head,
        )
        return unopened
    return prompt


def check_backbone(
    recorded: BackboneDescription, found: BackboneDescription, tokenizer: PreTrainedTokenizerBase, head: str
) -> None:
    """Raise unless the backbone described by `found`, with `tokenizer`, is the one that `head` was trained on."""
    if fault := _difference(recorded, found, tokenizer):
        revision = f" (revision {recorded['revision']})" if recorded["revision"] else ""
        raise OtherBackboneError(
            f"The head {head} was trained on the backbone {recorded['name'] or 'that its author had on disk'}"
            f"{revision}, and {found['name'] or 'the one given'} does not match it: {fault}. Load "
            "it with its own backbone."
        )
    if found["quantization"] != recorded["quantization"]:
        logger.warning(
            "The head %s was trained with quantisation '%s' and runs with '%s'. Check its confidences on "
            "labelled rows.",
            head,
            recorded["quantization"] or "none",
            found["quantization"] or "none",
        )


def is_same_backbone(first: Mapping[str, Any] | None, second: Mapping[str, Any] | None) -> bool:
    """Whether two heads describe one backbone. They may have sampled different parts of it."""
    if first is None or second is None:
        return first is second
    sampled = {"weights": None, "settings": None, "precision": None}
    return {**first, **sampled} == {**second, **sampled} and _same_weights(first["weights"], second["weights"])


def merged_weights(recorded: BackboneDescription, backbone: Backbone, head: str) -> WeightSample:
    """The sample of a `PeftModel` with its adapter merged, for a head that does not carry that adapter.

    Such a head fits only if it was trained on the merged model, so it is rejected if the base model fits it.
    """
    if _same_weights(recorded["weights"], _sample_weights(backbone)):
        raise OtherBackboneError(
            f"The head {head} was trained without the adapter that this backbone has. Load it with its own backbone."
        )
    return _sample_weights(backbone, merge=True)


def _difference(recorded: BackboneDescription, found: BackboneDescription, tokenizer: PreTrainedTokenizerBase) -> str:
    if sizes := [
        f"{key} is {found[key]}, not {recorded[key]}"
        for key in ("model_type", "hidden_size", "num_hidden_layers", "vocab_size")
        if found[key] != recorded[key]
    ]:
        return "; ".join(sizes)
    if not _same_weights(recorded["weights"], found["weights"]):
        return "its weights are different"
    for name, value in recorded.get("settings", {}).items():
        if found.get("settings", {}).get(name, value) != value:
            return f"its {name} is {found['settings'][name]}, not {value}"
    for token in recorded.get("added_tokens", ()):
        if tokenizer.convert_tokens_to_ids(token["content"]) != token["id"]:
            return f"its tokenizer lacks the added token {token['content']!r}"
    if found["prompt_digest"] != recorded["prompt_digest"]:
        return "its tokenizer or chat template gives another prompt"
    return ""


def _settings(backbone: Backbone) -> dict[str, object]:
    config = text_config(backbone).to_dict()
    values = {**config, **(config.get("rope_parameters") or {})}
    return {name: values[name] for name in _SETTINGS if isinstance(values.get(name), str | int | float)}


def _quantisation(backbone: Backbone) -> str | None:
    config = getattr(backbone.config, "quantization_config", None)
    if config is None:
        return None
    settings = config if isinstance(config, dict) else config.to_dict()
    bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else settings.get("bits")
    return f"{getattr(settings['quant_method'], 'value', settings['quant_method'])}, {bits} bits"


def _prompt_digest(tokenizer: PreTrainedTokenizerBase, prompt: PromptConfig) -> str:
    prompter = Prompter(tokenizer, prompt)
    ids = prompter.tokenise([prompter.render_hidden({"question": "Où is the 3rd café, Dr. Zhang?"})])
    return hashlib.sha256(repr(ids).encode()).hexdigest()[:16]


def _sample_weights(backbone: Backbone, *, merge: bool = False) -> WeightSample:
    """Packed bits are left out. So are adapters, unless they are merged, into a copy of one part at a time."""
    sample = {}
    for label, part in _parts(backbone).items():
        holder = nn.ModuleDict({label: part})
        if merge and tuner_layers(holder) + auxiliary_layers(holder):
            remove_layers(holder := copy.deepcopy(holder), merge=True)
        for prefix, module in holder.named_modules(remove_duplicate=False):
            with align_module_device(module):  # Fetches offloaded weights.
                for name, weight in module.named_parameters(prefix, recurse=False):
                    if _is_plain(weight) and not _ADAPTER_WEIGHT.search(name):
                        at = torch.arange(_SAMPLED_VALUES) * (weight.numel() - 1) // (_SAMPLED_VALUES - 1)
                        values = weight.detach().flatten()[at.to(weight.device)].tolist()
                        sample[_ADAPTER_WRAPPER.sub("", name)] = [float(f"{value:.5g}") for value in values]
    return sample


def _parts(backbone: Backbone) -> dict[str, nn.Module]:
    """The modules that process text, by their stored names. Heads before format 4 have only the first three."""
    layers = decoder_layers(backbone)
    parts = {"embeddings": backbone.get_input_embeddings(), "first": layers[0], "last": layers[-1]}
    parts |= {f"layer{number}": layer for number, layer in enumerate(layers[1:-1], 1)}
    owner = next(module for module in backbone.modules() if any(child is layers for child in module.children()))
    others = {f"decoder_{name}": child for name, child in owner.named_children() if child is not layers}
    others["output"] = backbone.get_output_embeddings()
    return parts | {name: part for name, part in others.items() if part not in (None, parts["embeddings"])}


def _is_plain(weight: nn.Parameter) -> bool:
    is_float = type(weight) is nn.Parameter and weight.is_floating_point() and weight.element_size() > 1
    return is_float and weight.numel() > 0 and not weight.is_meta


def _same_weights(recorded: WeightSample, found: WeightSample) -> bool:
    pairs = ((torch.tensor(recorded[name]), torch.tensor(found[name])) for name in recorded.keys() & found.keys())
    return all(
        torch.allclose(ours, theirs, rtol=_TOLERANCE, atol=max(1e-6, _NEAR_ZERO * float(ours.abs().mean())))
        for ours, theirs in pairs
    )
