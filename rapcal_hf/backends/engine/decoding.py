"""Decoding that records its readings on the way."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from transformers import LogitsProcessorList

from rapcal_hf.backends.architecture import input_device, lies_on_cpu
from rapcal_hf.backends.engine.packing import KeyValueStore, Packed, packed_inputs, shared_prefix
from rapcal_hf.backends.engine.prefix import KeptPrefix
from rapcal_hf.backends.engine.sampling import Sampler
from rapcal_hf.backends.engine.taps import Taps
from rapcal_hf.heads.readings import Readings, describe_distributions

# Positions kept for all running rows together, which bounds the memory that long contexts take.
_STORED_TOKENS = 65536
# Whatever is left unset here is filled in from the checkpoint, and some of it alters greedy output.
NEUTRAL_GENERATION = {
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


def pass_tokens(backbone: Any) -> int:
    """Tokens in one pass: enough for matrix products at full rate, and on a CPU few enough to stay in its cache."""
    return 512 if lies_on_cpu(backbone) else 2048


@dataclass
class Decoded:
    """The tokens of one answer, and the stop token that ended it (None if it was cut off)."""

    tokens: list[int]
    stop: int | None = None


def decode_packed(
    taps: Taps,
    prompts: Sequence[list[int]],
    stop_ids: torch.Tensor,
    kept: KeptPrefix,
    *,
    max_new_tokens: int,
    batch_size: int,
    advance: Callable[[int], Any],
    sampler: Sampler | None = None,
) -> tuple[list[Decoded], Readings]:
    """Decode with a batch that is refilled as its rows finish. The shared prefix is run and stored once."""
    prefix = shared_prefix(prompts)
    own = [tuple(prompt[len(prefix) :]) for prompt in prompts]
    capacity = max(map(len, own)) + max_new_tokens
    slots = max(1, min(batch_size, len(own), _STORED_TOKENS // capacity))
    store = KeyValueStore(slots, capacity, kept.pairs_for(prefix))
    waiting = deque(sorted(range(len(own)), key=lambda row: (-len(own[row]), own[row])))
    decoded, stops = [Decoded([]) for _ in own], set(stop_ids.tolist())
    running: dict[int, int] = {}  # slot to row
    recorded, budget = [], pass_tokens(taps.backbone)
    while waiting or running:
        going_on = [
            (slot, len(own[row]) + len(decoded[row].tokens) - 1, decoded[row].tokens[-1])
            for slot, row in running.items()
        ]
        free = [slot for slot in range(slots) if slot not in running]
        starting = _admit(waiting, own, free, budget, can_wait=bool(running))
        packed = Packed(store, prefix, list(starting), [list(copies) for copies in starting.values()], going_on)
        ends = packed.row_ends.repeat_interleave(torch.tensor(list(map(len, starting.values())), dtype=torch.long))
        with packed_inputs(taps.backbone, packed) as inputs:
            logits, states = taps(torch.cat([packed.running_positions, ends - 1]), **inputs)
        for copies in starting.values():
            running |= copies
        rows = list(running.values())
        steps = [len(decoded[row].tokens) for row in rows]
        drawn = None if sampler is None else sampler.of_rows(rows).choose(logits, steps)
        columns, chosen = describe_distributions(logits, stop_ids, drawn)
        recorded.append((torch.tensor(rows), torch.tensor(steps), columns, states))
        for (slot, row), token in zip(list(running.items()), chosen.tolist(), strict=True):
            if token in stops:
                decoded[row].stop = token
            elif len(decoded[row].tokens) < max_new_tokens:
                decoded[row].tokens.append(token)
                continue
            del running[slot]
        advance(len(rows) - len(running))
    lengths = [len(answer.tokens) for answer in decoded]
    return decoded, Readings.from_positions(lengths, *(torch.cat(part) for part in zip(*recorded, strict=True)))


def _admit(
    waiting: deque[int], own: Sequence[tuple[int, ...]], free: list[int], budget: int, *, can_wait: bool
) -> dict[tuple[int, ...], dict[int, int]]:
    """Take the rows that start in the next pass: for each distinct prompt, the slot and number of its rows."""
    starting: dict[tuple[int, ...], dict[int, int]] = {}
    while waiting and free:
        prompt = own[waiting[0]]
        copies = [own[row] for row in islice(waiting, len(free) + 1)].count(prompt)
        # Copies of a prompt cost one row if they start together, so they wait for enough slots.
        is_split = copies > len(free) and (can_wait or starting)
        if is_split or (starting and len(prompt) > budget):
            break
        starting[prompt] = {slot: waiting.popleft() for slot in free[:copies]}
        free, budget = free[copies:], budget - len(prompt)
    return starting


def decode_padded(
    backbone: Any,
    prompts: Sequence[list[int]],
    stop_ids: torch.Tensor,
    *,
    max_new_tokens: int,
    sampler: Sampler | None = None,
) -> list[Decoded]:
    """Decode one batch with the backbone's own `generate`, which knows every kind of cache."""
    stops, width = stop_ids.tolist(), max(map(len, prompts))
    padding = stops[0] if stops else 0
    input_ids = torch.tensor([[padding] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.arange(width) >= torch.tensor([width - len(prompt) for prompt in prompts])[:, None]
    device = input_device(backbone)

    def leave_the_drawn(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        assert sampler is not None
        drawn = sampler.choose(scores, [ids.shape[1] - width] * len(ids))
        return torch.full_like(scores, -torch.inf).scatter(1, drawn[:, None], 0.0)

    output = backbone.generate(
        input_ids=input_ids.to(device),
        attention_mask=mask.long().to(device),
        # One more shows whether an answer of full length would have stopped by itself.
        max_new_tokens=max_new_tokens + 1,
        eos_token_id=stops or None,
        pad_token_id=padding,
        logits_processor=LogitsProcessorList([leave_the_drawn] if sampler else []),
        **NEUTRAL_GENERATION,
    )
    decoded = []
    for tokens in output[:, width:].tolist():
        end = next((i for i, token in enumerate(tokens) if token in stops), None)
        decoded.append(Decoded(tokens[:max_new_tokens]) if end is None else Decoded(tokens[:end], tokens[end]))
    return decoded
