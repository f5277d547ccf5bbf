"""Where the keys and values of the packed path lie."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import chain

import torch


class KeyValueStore:
    """For each layer, the keys and the values of each slot, as `(slots, heads, head width)`."""

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.layers: list[list[torch.Tensor]] = []

    @property
    def slot_bytes(self) -> Counter[torch.device]:
        """What a slot takes on each device. It is empty before the first pass."""
        sizes: Counter[torch.device] = Counter()
        for table in chain.from_iterable(self.layers):
            sizes[table.device] += table.shape[1:].numel() * table.itemsize
        return sizes

    @property
    def is_on_cpu(self) -> bool:
        return all(keys.is_cpu for keys, _ in self.layers)

    def grow(self, size: int) -> None:
        """Make room for `size` slots. If that fails, the store is as it was."""

        def grown(table: torch.Tensor) -> torch.Tensor:
            larger = table.new_empty(size, *table.shape[1:])
            larger[: len(table)] = table
            return larger

        try:
            self._replace(grown)
            self.size = size
        finally:
            self._replace(lambda table: table[: self.size].clone() if len(table) > self.size else table)

    def keep(self, slots: list[int]) -> None:
        """Free all but these slots, which become the first."""
        slots_on = cache(torch.tensor(slots, dtype=torch.long).to)
        self._replace(lambda table: table.index_select(0, slots_on(table.device)))
        self.size = len(slots)

    def write(self, layer: int, slots: torch.Tensor, *pair: torch.Tensor) -> list[torch.Tensor]:
        """Store a pass's keys and values, and return the layer's two tables."""
        if layer == len(self.layers):
            self.layers.append([new.new_empty(self.size, *new.shape[1:]) for new in pair])
        return [table.index_copy_(0, slots, new) for table, new in zip(self.layers[layer], pair, strict=True)]

    def _replace(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """One table at a time, so that the store is never held twice."""
        for layer in self.layers:
            for index in range(len(layer)):
                layer[index] = change(layer[index])
