"""Attention on a CPU where each row adds one token, and sees the slots of its path."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn


def padding_for(keys: int) -> int:
    """What rounds them up to one of few sizes: oneDNN compiles a kernel for each, and a GPU wants an aligned mask.

    >>> padding_for(30), padding_for(1000), padding_for(1030)
    (2, 24, 122)
    """
    return -keys % max(16, 2 ** (keys.bit_length() - 4))


class InPlace:
    """In float32, by sparse products that read the store where it lies and copy nothing."""

    def __init__(self, paths: Sequence[list[int]], heads: int, slots: int, key_heads: int) -> None:
        seen = [np.sort(path) * key_heads for path in paths]
        shared_head = np.arange(heads)[:, None] // (heads // key_heads)
        # A row for each head of each query, and a column for each head of each slot.
        self._columns = torch.from_numpy(np.concatenate([(own + shared_head).ravel() for own in seen]))
        counts = torch.tensor([len(own) for own in seen]).repeat_interleave(heads)
        self._starts = nn.functional.pad(counts.cumsum(0), (1, 0))
        real = torch.arange(int(counts.max())) < counts[:, None]
        self._padded, self._places = torch.full(real.shape, -torch.inf).float(), real.flatten().nonzero()[:, 0]
        zeros, size = torch.zeros(len(self._columns), dtype=torch.float32), (len(counts), slots * key_heads)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            self._pattern = torch.sparse_csr_tensor(self._starts, self._columns, zeros, size, check_invariants=False)

    def attend(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        scores = torch.sparse.sampled_addmm(self._pattern, query.flatten(0, 1), keys.flatten(0, 1).T, alpha=scale)
        self._padded.view(-1).index_copy_(0, self._places, scores.values())
        weights = self._padded.softmax(-1).view(-1).index_select(0, self._places)
        sums = nn.functional.embedding_bag(
            self._columns, values.flatten(0, 1), self._starts[:-1], mode="sum", per_sample_weights=weights
        )
        return sums.unflatten(0, query.shape[:2])


class Gathered:
    """In bfloat16, which has no sparse products. Only the values are read in place."""

    def __init__(self, paths: Sequence[list[int]], heads: int, _: int, key_heads: int) -> None:
        slots = nn.utils.rnn.pad_sequence(list(map(torch.tensor, paths)), batch_first=True, padding_value=-1)
        slots = nn.functional.pad(slots, (0, padding_for(slots.shape[1])), value=-1)
        slots = slots.repeat_interleave(key_heads, 0)[:, None]
        self._mask = torch.zeros(slots.shape, dtype=torch.float32).masked_fill_(slots < 0, -torch.inf)
        # Padding repeats the first slot, since an unused one may hold NaN.
        rows = (
            slots.where(slots >= 0, slots[..., :1]) * key_heads + torch.arange(len(slots))[:, None, None] % key_heads
        )
        self._key_rows, self._value_rows = rows.flatten(), rows.expand(-1, heads // key_heads, -1).flatten(0, 1)

    def attend(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        shape = len(self._mask), -1, query.shape[2]
        scores = torch.bmm(query.reshape(shape), keys.flatten(0, 1).index_select(0, self._key_rows).view(shape).mT)
        weights = self._mask.add(scores, alpha=scale).softmax(-1).to(values.dtype).flatten(0, 1)
        sums = nn.functional.embedding_bag(
            self._value_rows, values.flatten(0, 1), mode="sum", per_sample_weights=weights
        )
        return sums.unflatten(0, query.shape[:2])


ONE_TOKEN: dict[torch.dtype, type[InPlace | Gathered]] = {torch.float32: InPlace, torch.bfloat16: Gathered}
