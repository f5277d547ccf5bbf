"""Where the keys and values of the packed path lie."""

import torch


class KeyValueStore:
    """For each layer, the keys and the values of each slot, as `(slots, heads, head width)`."""

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.layers: list[list[torch.Tensor]] = []

    @property
    def slot_bytes(self) -> int:
        return sum(table[0].nbytes for layer in self.layers for table in layer)

    def grow(self, size: int) -> None:
        """Make room for `size` slots, one table at a time, so that the store is never held twice."""
        self.size = size
        for layer in self.layers:
            for index, table in enumerate(layer):
                layer[index] = table.new_empty(size, *table.shape[1:])
                layer[index][: len(table)] = table

    def write(self, layer: int, slots: torch.Tensor, *pair: torch.Tensor) -> list[torch.Tensor]:
        """Store a pass's keys and values, and return the layer's two tables."""
        if layer == len(self.layers):
            self.layers.append([new.new_empty(self.size, *new.shape[1:]) for new in pair])
        return [table.index_copy_(0, slots, new) for table, new in zip(self.layers[layer], pair, strict=True)]
