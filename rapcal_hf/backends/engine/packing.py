"""Many rows as one unpadded sequence that holds their shared prefix once.

The backbone sees a batch of one, `[prefix | one token of each running row | whole new rows]`, so its
matrix products spend nothing on padding. Only attention must know where the rows are. It is replaced for
the length of a call, through transformers' attention interface, by `Packed.attend`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rapcal_hf.backends.architecture import text_config

_NAME = "rapcal_packed"
Pair = tuple[torch.Tensor, torch.Tensor]


class PackingError(Exception):
    """The backbone's attention needs something that packing does not provide."""


class KeyValueStore:
    """For each layer, the prefix's keys and values once, and `capacity` positions in each of `slots` slots."""

    def __init__(self, slots: int = 0, capacity: int = 0, prefix: list[Pair] | None = None) -> None:
        self.slots, self.capacity, self.prefix = slots, capacity, prefix or []
        self.rows: list[Pair] = []


class Packed:
    """The layout of one pass.

    Args:
        store: What earlier passes left. It receives this pass's keys and values if it has slots.
        prefix: The tokens that all rows start with. Only those that the store lacks are run.
        new_rows: The tokens after the prefix of each row that starts in this pass.
        new_slots: Where each of those rows is stored. Rows with the same prompt are one row with several slots.
        running: `(slot, tokens stored so far, next token)` of each row that goes on.
    """

    def __init__(
        self,
        store: KeyValueStore,
        prefix: Sequence[int],
        new_rows: Sequence[Sequence[int]],
        new_slots: Sequence[Sequence[int]] = (),
        running: Sequence[tuple[int, int, int]] = (),
    ) -> None:
        self.store, self.shared = store, len(prefix)
        self.windows_seen: list[int | None] = []
        self._known = store.prefix[0][0].shape[1] if store.prefix else 0
        lead = list(prefix[self._known :])
        self._sizes = [len(lead), len(running), sum(map(len, new_rows))]
        self._slots, self._stored, next_tokens = torch.tensor(running, dtype=torch.long).view(-1, 3).unbind(1)
        self._span = [max((entry[i] + 1 for entry in running), default=0) for i in (0, 1)]
        lengths = torch.tensor([len(row) for row in new_rows], dtype=torch.long)
        offsets = torch.arange(max(map(len, new_rows), default=0))
        real = offsets < lengths[:, None]
        # Rows are right-padded for attention alone. Causality hides the padding, so one mask serves all.
        self._pad = ((lengths.cumsum(0) - lengths)[:, None] + offsets) * real
        self._indices = {"pad": self._pad.flatten(), "unpad": real.flatten().nonzero()[:, 0], "slots": self._slots}
        new_tokens = torch.tensor([token for row in new_rows for token in row], dtype=torch.long)
        self.input_ids = torch.cat([torch.tensor(lead, dtype=torch.long), next_tokens, new_tokens])[None]
        own_positions = torch.cat([self._stored, real.nonzero()[:, 1]])
        self.position_ids = torch.cat([torch.arange(self._known, self.shared), self.shared + own_positions])[None]
        self.running_positions = len(lead) + torch.arange(len(running))
        self.row_ends = len(lead) + len(running) + lengths.cumsum(0)
        if store.slots:
            copies = [(row, slot) for row, slots in enumerate(new_slots) for slot in slots]
            row_of, slot_of = torch.tensor(copies, dtype=torch.long).view(-1, 2).unbind(1)
            copy, offset = real[row_of].nonzero().unbind(1)
            sources = torch.cat([torch.arange(len(running)), len(running) + self._pad[row_of[copy], offset]])
            self._indices |= {"sources": sources, "to_slots": torch.cat([self._slots, slot_of[copy]])}
            self._indices["to_positions"] = own_positions[sources]
        self._masks: dict[Any, torch.Tensor] = {}

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, window: int | None, **options: Any
    ) -> torch.Tensor:
        """Attention of one layer. All tensors are `(tokens, heads, head width)`."""
        layer, lead = len(self.windows_seen), self._sizes[0]
        self.windows_seen.append(window)
        if layer == len(self.store.prefix):
            self.store.prefix.append((_heads_first(key[:lead]), _heads_first(value[:lead])))
        elif lead:
            known = self.store.prefix[layer]
            self.store.prefix[layer] = _extended(known[0], key[:lead]), _extended(known[1], value[:lead])
        if self.store.slots:
            self._remember(layer, key[lead:], value[lead:])
        queries, keys, values = (tensor.split(self._sizes) for tensor in (query, key, value))
        prefix, parts = self.store.prefix[layer], []
        if lead:
            mask = self._causal_mask(self._known, lead, window, query)
            own = _attention(queries[0].transpose(0, 1)[None], prefix[0][None], prefix[1][None], mask, **options)
            parts.append(own[0].transpose(0, 1))
        if self._sizes[1]:
            parts.append(self._attend_running(queries[1], layer, window, options["scale"], options["softcap"]))
        if self._sizes[2]:
            parts.append(self._attend_new(queries[2], (keys[2], values[2]), prefix, window, options))
        return torch.cat(parts)

    def _remember(self, layer: int, key: torch.Tensor, value: torch.Tensor) -> None:
        store = self.store
        if layer == len(store.rows):
            blank = [t.new_zeros(store.slots, t.shape[1], store.capacity, t.shape[2]) for t in (key, value)]
            store.rows.append((blank[0], blank[1]))
        sources, slots, positions = (self._index(name, key) for name in ("sources", "to_slots", "to_positions"))
        for table, tensor in zip(store.rows[layer], (key, value), strict=True):
            table[slots, :, positions] = tensor.index_select(0, sources)

    def _attend_new(
        self, query: torch.Tensor, own: Pair, prefix: Pair, window: int | None, options: dict[str, Any]
    ) -> torch.Tensor:
        rows, width = self._pad.shape
        pad = self._index("pad", query)

        def padded(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.index_select(0, pad).unflatten(0, (rows, width)).transpose(1, 2)

        key, value = (
            torch.cat([shared.expand(rows, -1, -1, -1), padded(mine)], dim=2)
            for shared, mine in zip(prefix, own, strict=True)
        )
        mask = self._causal_mask(self.shared, width, window, query)
        output = _attention(padded(query), key, value, mask, **options)
        return output.transpose(1, 2).flatten(0, 1).index_select(0, self._index("unpad", query))

    def _attend_running(
        self, query: torch.Tensor, layer: int, window: int | None, scale: float, softcap: float | None
    ) -> torch.Tensor:
        """One softmax over the prefix and the row's own past, with no copy of the prefix."""
        (count, length), slots, at = self._span, self._index("slots", query), self._stored
        key, value = (table[:count, :, :length] for table in self.store.rows[layer])
        # Reading the store in place costs the free slots too. Where most are free, a copy of the others is cheaper.
        in_place = 3 * len(slots) > count
        if in_place:
            query = query.new_zeros(count, *query.shape[1:]).index_copy_(0, slots, query)
            at = at.new_zeros(count).index_copy_(0, self._slots, at)
        else:
            key, value = key.index_select(0, slots), value.index_select(0, slots)
        prefix_key, prefix_value = self.store.prefix[layer]
        grouped = (query * scale).unflatten(1, (key.shape[1], -1))
        scores = torch.cat([torch.einsum("shgd,hpd->shgp", grouped, prefix_key), grouped @ key.mT], dim=-1)
        name = ("running", window, query.device)
        if name not in self._masks:
            self._masks[name] = _mask(self.shared + at, self.shared + length, window, query)[:, None, None]
        weights = _softmax(scores, self._masks[name], softcap)
        on_prefix, on_own = weights.split([self.shared, length], dim=-1)
        output = (torch.einsum("shgp,hpd->shgd", on_prefix, prefix_value) + on_own @ value).flatten(1, 2)
        return output.index_select(0, slots) if in_place else output

    def _index(self, name: str, like: torch.Tensor) -> torch.Tensor:
        """An index on `like`'s device. It stays there, since a copy for each layer would wait for the device."""
        self._indices[name] = self._indices[name].to(like.device)
        return self._indices[name]

    def _causal_mask(self, start: int, length: int, window: int | None, like: torch.Tensor) -> torch.Tensor:
        name = (start, length, window, like.device)
        if name not in self._masks:
            self._masks[name] = _mask(start + torch.arange(length), start + length, window, like)
        return self._masks[name]


def _heads_first(tensor: torch.Tensor) -> torch.Tensor:
    # A copy: a view would keep the whole pass's keys alive.
    return tensor.transpose(0, 1).clone(memory_format=torch.contiguous_format)


def _extended(known: torch.Tensor, more: torch.Tensor) -> torch.Tensor:
    return torch.cat([known, more.transpose(0, 1)], dim=1)


def _mask(positions: torch.Tensor, keys: int, window: int | None, like: torch.Tensor) -> torch.Tensor:
    distance = positions[:, None] - torch.arange(keys)
    hidden = (distance < 0) | (distance >= (window or keys))
    return torch.zeros(hidden.shape).masked_fill(hidden, -torch.inf).to(like)


def _softmax(scores: torch.Tensor, mask: torch.Tensor, softcap: float | None) -> torch.Tensor:
    if softcap is not None:
        scores = (scores / softcap).tanh() * softcap
    return (scores + mask).softmax(-1, dtype=torch.float32).to(scores.dtype)


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    *,
    scale: float,
    softcap: float | None,
    dropout: float,
) -> torch.Tensor:
    if softcap is None:
        return scaled_dot_product_attention(query, key, value, mask, dropout, scale=scale, enable_gqa=True)
    key, value = (t.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for t in (key, value))
    return torch.nn.functional.dropout(_softmax(query @ key.mT * scale, mask, softcap), dropout) @ value


def _packed_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    rapcal_packed: Packed | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    extras = (attention_mask, *(others.get(name) for name in ("s_aux", "position_bias", "alibi")))
    if rapcal_packed is None or any(extra is not None for extra in extras):
        raise PackingError(f"{type(module).__name__} has attention terms of its own")
    # Under autocast the rotary step leaves queries and keys in another type than the values.
    query, key, value = [tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value)]
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    output = rapcal_packed.attend(query, key, value, sliding_window, scale=scale, softcap=softcap, dropout=dropout)
    return output[None], None


AttentionInterface.register(_NAME, _packed_attention)


@contextmanager
def packed_inputs(backbone: Any, packed: Packed) -> Iterator[dict[str, Any]]:
    """Switch the backbone to packed attention, and yield the arguments of its call."""
    config = text_config(backbone)
    usual, config._attn_implementation = config._attn_implementation, _NAME
    try:
        yield {"input_ids": packed.input_ids, "position_ids": packed.position_ids, _NAME: packed}
    finally:
        config._attn_implementation = usual


def shared_prefix(prompts: Sequence[list[int]]) -> list[int]:
    """The tokens that all prompts start with, leaving each prompt at least its last one."""
    first, last = min(prompts), max(prompts)
    limit = min(map(len, prompts)) - 1
    return list(first[: next((i for i in range(limit) if first[i] != last[i]), limit)])
