"""Greedy decoding that records its readings on the way."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rapcal_hf.heads.readings import Readings, describe_distributions
from rapcal_hf.modeling.anatomy import input_device
from rapcal_hf.modeling.packing import KeyValueStore, Packed, packed_inputs, shared_prefix
from rapcal_hf.modeling.taps import Taps

# Tokens in one pass: enough to run matrix products at full rate, few enough to bound the activations.
PASS_TOKENS = 2048
# Positions kept for all running rows together, which bounds the memory that long contexts take.
_STORED_TOKENS = 65536
# Whatever is left unset here is filled in from the checkpoint, and some of it alters greedy output.
_NEUTRAL_GENERATION = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "return_dict_in_generate": False,
    "use_cache": True,
    **dict.fromkeys(("temperature", "top_k", "top_p", "min_p", "typical_p", "penalty_alpha", "max_length")),
    **dict.fromkeys(("min_new_tokens", "bad_words_ids", "sequence_bias", "stop_strings", "guidance_scale")),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "exponential_decay_length_penalty")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "watermarking_config", "max_time")),
    **dict.fromkeys(("prompt_lookup_num_tokens", "dola_layers", "force_words_ids", "token_healing")),
}


@dataclass
class Decoded:
    """The tokens of one answer, and the stop token that ended it (None if it was cut off)."""

    tokens: list[int]
    stop: int | None = None


def decode_packed(
    taps: Taps,
    prompts: Sequence[list[int]],
    stop_ids: torch.Tensor,
    *,
    max_new_tokens: int,
    batch_size: int,
    advance: Callable[[int], Any],
) -> tuple[list[Decoded], Readings]:
    """Decode with a batch that is refilled as its rows finish. The shared prefix is run and stored once."""
    prefix = shared_prefix(prompts)
    own = [prompt[len(prefix) :] for prompt in prompts]
    capacity = max(map(len, own)) + max_new_tokens
    store = KeyValueStore(max(1, min(batch_size, len(own), _STORED_TOKENS // capacity)), capacity)
    waiting = deque(sorted(range(len(own)), key=lambda row: -len(own[row])))
    decoded, stops = [Decoded([]) for _ in own], set(stop_ids.tolist())
    running: dict[int, int] = {}  # slot to row
    recorded = []
    while waiting or running:
        starting: dict[int, int] = {}
        budget = PASS_TOKENS
        for slot in range(store.slots):
            if slot not in running and waiting and (not starting or len(own[waiting[0]]) <= budget):
                starting[slot] = waiting.popleft()
                budget -= len(own[starting[slot]])
        going_on = [
            (slot, len(own[row]) + len(decoded[row].tokens) - 1, decoded[row].tokens[-1])
            for slot, row in running.items()
        ]
        packed = Packed(store, prefix, [own[row] for row in starting.values()], list(starting), going_on)
        with packed_inputs(taps.backbone, packed) as inputs:
            logits, states = taps(torch.cat([packed.running_positions, packed.row_ends - 1]), **inputs)
        columns, chosen = describe_distributions(logits, stop_ids)
        running |= starting
        where = torch.tensor([(row, len(decoded[row].tokens)) for row in running.values()])
        recorded.append((where[:, 0], where[:, 1], columns, states))
        before = len(running)
        for (slot, row), token in zip(list(running.items()), chosen.tolist(), strict=True):
            if token in stops:
                decoded[row].stop = token
            elif len(decoded[row].tokens) < max_new_tokens:
                decoded[row].tokens.append(token)
                continue
            del running[slot]
        advance(before - len(running))
    lengths = [len(answer.tokens) for answer in decoded]
    return decoded, Readings.from_positions(lengths, *(torch.cat(part) for part in zip(*recorded, strict=True)))


def decode_padded(
    backbone: Any, prompts: Sequence[list[int]], stop_ids: torch.Tensor, *, max_new_tokens: int
) -> list[Decoded]:
    """Decode one batch with the backbone's own `generate`, which knows every kind of cache."""
    stops, width = stop_ids.tolist(), max(map(len, prompts))
    padding = stops[0] if stops else 0
    input_ids = torch.tensor([[padding] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.arange(width) >= torch.tensor([width - len(prompt) for prompt in prompts])[:, None]
    device = input_device(backbone)
    output = backbone.generate(
        input_ids=input_ids.to(device),
        attention_mask=mask.long().to(device),
        # One more shows whether an answer of full length would have stopped by itself.
        max_new_tokens=max_new_tokens + 1,
        eos_token_id=stops or None,
        pad_token_id=padding,
        **_NEUTRAL_GENERATION,
    )
    decoded = []
    for tokens in output[:, width:].tolist():
        end = next((i for i, token in enumerate(tokens) if token in stops), None)
        decoded.append(Decoded(tokens[:max_new_tokens]) if end is None else Decoded(tokens[:end], tokens[end]))
    return decoded
