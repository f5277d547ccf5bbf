"""Finding the parts of any causal language model, with or without PEFT around it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias, Union

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from rapcal_hf.errors import InputError

if TYPE_CHECKING:
    from peft import PeftModel  # It is slow to import, and a head without a backbone has no use for it.

Backbone: TypeAlias = Union[PreTrainedModel, "PeftModel"]


def text_config(backbone: Backbone) -> PreTrainedConfig:
    """The config of the language model, which in a model for images too is only a part of the whole."""
    return backbone.config.get_text_config(decoder=True)


def decoder_layers(backbone: Backbone) -> nn.ModuleList:
    """The stack of decoder layers, whatever the architecture calls it."""
    depth = text_config(backbone).num_hidden_layers
    for module in backbone.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return module
    raise InputError(f"Found no stack of {depth} decoder layers in {type(backbone).__name__}.")


def input_device(backbone: Backbone) -> torch.device:
    """Where token ids go. Offloaded weights fetch their inputs from the CPU."""
    device = backbone.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device


def lies_on_cpu(backbone: Backbone) -> bool:
    """Whether all weights are in the CPU's memory: none on an accelerator, and none loaded again for each pass."""
    return all(weight.is_cpu for weight in backbone.parameters())


def max_positions(backbone: Backbone) -> int | None:
    """The most tokens that a prompt and its reply may have together, if there is a limit."""
    config = text_config(backbone)
    if (pad := padding_position(backbone)) is not None:
        return config.max_position_embeddings - pad - 1
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)


def padding_position(backbone: Backbone) -> int | None:
    """RoBERTa and its relatives give the pad token its id as its position, and count the others from the next."""
    embeddings = getattr(backbone.get_decoder(), "embeddings", None)
    return getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)


def position_ids(backbone: Backbone, input_ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """For a padded batch, the positions that the backbone gives each row alone."""
    if (pad := padding_position(backbone)) is None:
        return (mask.cumsum(1) - 1).clamp(min=0)
    counted = mask * (input_ids != pad)
    return counted.cumsum(1) * counted + pad


def batchable_length(backbone: Backbone) -> int | None:
    """The length beyond which a row's results depend on the width of its batch, so that it must run alone."""
    config = text_config(backbone)
    # LongRoPE rescales all positions once the longest row is this long. Each kind of layer may have its own.
    rope = getattr(config, "rope_parameters", None) or {}
    ropes = [own for own in (rope, *rope.values()) if isinstance(own, dict) and own.get("rope_type") == "longrope"]
    limits = [own.get("original_max_position_embeddings") for own in ropes]
    # An indexer keeps the top k keys. Its ReLU ties their scores, and `topk` breaks ties by the padded length.
    if {"indexed_attention", "compressed_sparse_attention"} & layer_types(backbone):
        tokens_per_key = getattr(config, "compress_rates", {}).get("compressed_sparse_attention", 1)
        limits += [tokens_per_key * (getattr(config, name, None) or 0) for name in ("index_topk", "indexer_budget")]
    if scales_by_place(backbone):
        limits.append(config.floor_scale - 1)
    return min(filter(None, limits), default=None)


def layer_types(backbone: Backbone) -> set[str]:
    """The kinds of layer that the config names, if it does."""
    return set(getattr(text_config(backbone), "layer_types", None) or ())


def scales_by_place(backbone: Backbone) -> bool:
    """Whether queries are scaled by their place in the batch, whatever position they are given, as in Llama 4."""
    return bool(getattr(text_config(backbone), "attn_temperature_tuning", False))


def end_ids(backbone: Backbone, tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """Every token that the model or its tokenizer calls the end of a text or turn."""
    found: set[int] = set()
    for owner in (backbone.generation_config, text_config(backbone), tokenizer):
        ids = getattr(owner, "eos_token_id", None)
        found.update([ids] if isinstance(ids, int) else ids or [])
    return {i for i in found if i < text_config(backbone).vocab_size}


def newline_ids(backbone: Backbone, tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """Every token that holds a line break."""
    size = min(len(tokenizer), text_config(backbone).vocab_size)
    decoder = getattr(tokenizer, "backend_tokenizer", None)
    ids = [[i] for i in range(size)]
    pieces = decoder.decode_batch(ids) if decoder is not None else tokenizer.batch_decode(ids)
    return {i for i, piece in enumerate(pieces) if "\n" in piece}


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch dropout off for a while."""
    was_training = module.training
    if was_training:
        module.eval()
    try:
        yield
    finally:
        if was_training:
            module.train()
