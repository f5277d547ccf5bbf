"""Attention over a prefix tree, for a pass that is one unpadded sequence of tokens from many rows.

The backbone sees a batch of one, so its matrix products spend nothing on padding or on a token that two rows share.
Only attention must know where the rows are. It is replaced for the length of a call, through transformers' attention
interface, by `TreeAttention.attend`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rapcal_hf.backends.architecture import Backbone, text_config
from rapcal_hf.backends.engine.one_token import ONE_TOKEN, Gathered, InPlace, padding_for
from rapcal_hf.backends.engine.store import KeyValueStore

_NAME = "rapcal_tree"
# What attention costs, counted in pairs of a query and a key: to fetch one key, and to make one call on a CPU and
# on an accelerator. They decide only how rows are grouped.
_FETCH_COST, _CPU_CALL_COST, _ACCELERATOR_CALL_COST = 8, 1_000, 300_000
# And what a pair costs on a CPU where the key is read in place.
_IN_PLACE_COST = 5
# Where the scores are computed outside a fused kernel, as many at a time as stay in a CPU's cache.
_CPU_SCORES, _LEAST_QUERIES = 2**17, 64


class PackingError(Exception):
    """The backbone's attention needs something that a packed pass does not provide."""


@dataclass
class Branch:
    """What one row adds to a pass: its `tokens` at these `positions`, and the slots of the `path` up to the last."""

    path: list[int]
    positions: list[int]
    tokens: list[int]


class TreeAttention:
    """The layout of one pass, which reads from `store` and adds to it.

    Attributes:
        slots: The slot of each token of the pass, in its order.
        windows: The sliding window of each layer that has run, or None.
    """

    def __init__(self, store: KeyValueStore, branches: Sequence[Branch], device: torch.device) -> None:
        self._store, self._branches = store, sorted(branches, key=lambda branch: branch.path)
        call_cost = _CPU_CALL_COST if device.type == "cpu" else _ACCELERATOR_CALL_COST
        self._blocks = list(_blocks(self._branches, call_cost))
        in_blocks = sum(_cost(block.queries, block.keys, call_cost) for block in self._blocks)
        lengths = [len(branch.path) for branch in branches]
        # Rows are padded to the longest, in all or part of the work.
        in_place = _IN_PLACE_COST * max(sum(lengths), len(lengths) * max(lengths, default=0) // 2)
        self._suits_in_place = in_place < in_blocks and all(len(branch.tokens) == 1 for branch in branches)
        self._in_place: dict[object, InPlace | Gathered] = {}
        self.slots = [branch.path[position] for branch in self._branches for position in branch.positions]
        self.windows: list[int | None] = []
        # Kept for each device, since a copy for each layer would wait for it.
        self._slots_on = cache(torch.tensor(self.slots).to)
        self._views: dict[object, list[tuple[torch.Tensor, torch.Tensor]]] = {}

    @contextmanager
    def inputs(self, backbone: Backbone) -> Iterator[dict[str, torch.Tensor]]:
        """Switch the backbone to this attention, and yield the arguments of its call."""
        tokens = torch.tensor([[token for branch in self._branches for token in branch.tokens]])
        positions = torch.tensor([[position for branch in self._branches for position in branch.positions]])
        config = text_config(backbone)
        usual, config._attn_implementation = config._attn_implementation, _NAME
        # Every call has another shape, and cuDNN, which torch prefers on some GPUs, makes a plan for each. The flags
        # are global: `sdpa_kernel` would override the user's, and under threads leave those of another pass behind.
        if avoids_cudnn := torch.backends.cuda.cudnn_sdp_enabled() and torch.backends.cuda.math_sdp_enabled():
            torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            yield {"input_ids": tokens, "position_ids": positions, _NAME: self}
        finally:
            config._attn_implementation = usual
            if avoids_cudnn:
                torch.backends.cuda.enable_cudnn_sdp(True)

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        window: int | None,
        scale: float,
        softcap: float | None = None,
        dropout: float = 0.0,
    ) -> torch.Tensor:
        """Attention of the next layer. All tensors are `(tokens, heads, head width)`."""
        keys, values = self._store.write(len(self.windows), self._slots_on(key.device), key, value)
        self.windows.append(window)
        is_plain = query.is_cpu and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or dropout)
        # On a CPU, bfloat16's own kernel for attention is half as fast as two products and a softmax.
        is_bfloat16 = is_plain and query.dtype == torch.bfloat16
        if self._suits_in_place and is_plain and query.dtype in ONE_TOKEN and softcap is None:
            layout = (window, query.dtype, query.shape[1], len(keys), keys.shape[1])
            if layout not in self._in_place:
                seen = [branch.path[-(window or 0) :] for branch in self._branches]
                self._in_place[layout] = ONE_TOKEN[query.dtype](seen, *layout[2:])
            return self._in_place[layout].attend(query, keys, values, scale)
        # The heads that share their keys become more queries of one head, which reads those keys once.
        tokens, heads, group = len(query), key.shape[1], query.shape[1] // key.shape[1]
        folded = query.unflatten(1, (heads, group)).transpose(0, 1).flatten(1, 2)
        kind = (window, group, query.device, query.dtype)
        if kind not in self._views:
            self._views[kind] = [block.view(window, group, query) for block in self._blocks]
        outputs, parts = [], folded.split([len(mask) for _, mask in self._views[kind]], dim=1)
        for part, (slots, mask) in zip(parts, self._views[kind], strict=True):
            key, value = (table.index_select(0, slots).transpose(0, 1) for table in (keys, values))
            if softcap is None and not is_bfloat16:
                batch = part[None], key[None], value[None]
                outputs.append(scaled_dot_product_attention(*batch, mask, dropout, scale=scale)[0])
            else:
                outputs += _unfused(part, key.contiguous(), value.contiguous(), mask, scale, softcap, dropout)
        return torch.cat(outputs, dim=1).unflatten(1, (tokens, group)).transpose(0, 1).flatten(1, 2)


def _unfused(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
    softcap: float | None,
    dropout: float,
) -> Iterator[torch.Tensor]:
    """Attention by two products and a float32 softmax, for a few queries at a time. The heads come first."""
    size = max(_LEAST_QUERIES, _CPU_SCORES // key.shape[:2].numel()) if query.is_cpu else len(mask)
    for some, own in zip(query.split(size, 1), mask.split(size), strict=True):
        scores = torch.bmm(some.contiguous(), key.mT).float()
        scores = scores if softcap is None else (scores * (scale / softcap)).tanh()
        weights = own.add(scores, alpha=softcap or scale).softmax(-1).to(value.dtype)
        yield torch.bmm(nn.functional.dropout(weights, dropout) if dropout else weights, value)


class _Block:
    """Neighbouring branches that attend in one call, to the union of their paths, under a mask."""

    def __init__(self) -> None:
        self.branches: list[Branch] = []
        self.shared: list[int] = []  # How much of its path each has in common with the one before.
        self.queries = self.keys = self.cost_apart = 0

    def view(self, window: int | None, group: int, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The slots of the keys, and the mask `(queries * group, keys)`, which is built on `like`'s device."""
        order, own = np.arange(len(self.branches)), list(zip(self.branches, self.shared, strict=True))
        # A branch sees as much of an earlier one's path as all the branches between them have in common.
        between = np.where(order[:, None] > order, np.array(self.shared)[:, None], np.iinfo(np.int32).max)
        reach = np.tril(np.minimum.accumulate(between)).repeat([len(branch.tokens) for branch, _ in own], axis=0)
        at = np.concatenate([branch.positions for branch, _ in own])[:, None]

        def on_device(array: NDArray[np.integer]) -> torch.Tensor:
            return torch.as_tensor(array, dtype=torch.int32, device=like.device)

        slots = on_device(np.concatenate([branch.path[start:] for branch, start in own if branch.path[start:]]))
        positions = on_device(np.concatenate([np.arange(start, len(branch.path)) for branch, start in own]))
        owners = on_device(order.repeat([len(branch.path) - start for branch, start in own]))
        hidden = positions >= on_device(np.minimum(reach, at + 1)).index_select(1, owners)
        if window:
            hidden |= positions <= on_device(at - window)
        # The padding repeats a slot, since an unused one may hold NaN.
        spare = padding_for(len(slots))
        slots, hidden = torch.cat([slots, slots[:1].expand(spare)]), nn.functional.pad(hidden, (0, spare), value=True)
        mask = like.new_zeros(len(hidden), group, len(slots)).masked_fill_(hidden[:, None], -torch.inf)
        return slots, mask.flatten(0, 1)


def _cost(queries: int, keys: int, call_cost: int) -> int:
    return call_cost + (_FETCH_COST + queries) * keys


def _blocks(branches: Sequence[Branch], call_cost: int) -> Iterator[_Block]:
    """Cut sorted branches into blocks. A block grows while that raises the share of the cost that it saves."""
    block, cost = _Block(), partial(_cost, call_cost=call_cost)
    for branch in branches:
        queries, keys = len(branch.tokens), len(branch.path)
        shared = common_length(block.branches[-1].path, branch.path) if block.branches else 0
        apart = cost(queries, keys)
        joined = cost(block.queries + queries, block.keys + keys - shared)
        if joined * block.cost_apart > cost(block.queries, block.keys) * (block.cost_apart + apart):
            yield block
            block, shared = _Block(), 0
        block.branches.append(branch)
        block.shared.append(shared)
        block.queries += queries
        block.keys += keys - shared
        block.cost_apart += apart
    yield block


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest prefix that two sequences share.

    >>> common_length([1, 2, 3], [1, 2, 4, 5]), common_length([1], [1, 2])
    (2, 1)
    """
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _tree_attention(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    rapcal_tree: TreeAttention | None = None,
    **others: object,
) -> tuple[torch.Tensor, None]:
    extras = (attention_mask, *(others.get(name) for name in ("s_aux", "position_bias", "alibi")))
    if rapcal_tree is None or any(extra is not None for extra in extras):
        raise PackingError(f"{type(module).__name__} has attention terms of its own")
    # Under autocast the rotary step leaves queries and keys in another type than the values.
    query, key, value = [tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value)]
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    output = rapcal_tree.attend(query, key, value, sliding_window, scale, softcap, dropout)
    return output[None].contiguous(), None  # Some layers take a view of it.


AttentionInterface.register(_NAME, _tree_attention)
