"""The instruction and examples that open every prompt, run once and kept from call to call."""

from collections.abc import Sequence

import torch

from rapcal_hf.backends.architecture import lies_on_cpu
from rapcal_hf.backends.engine.packing import KeyValueStore, Packed, Pair, packed_inputs
from rapcal_hf.backends.engine.taps import Taps

# Checking what is kept takes a pass of its own, which costs a CPU about as much as this many tokens.
_LEAST_TOKENS = 32


class KeptPrefix:
    """The keys and values of `tokens`, for as long as the backbone behaves as it did when they were made.

    Weights, adapters and hooks can change in ways that leave no trace on the model. So each use compares the
    embeddings and runs one more token through the layers, and anything but the very same result renews them.
    """

    def __init__(self, taps: Taps, tokens: Sequence[int]) -> None:
        self._taps, self._tokens = taps, list(tokens)
        self._pairs: list[Pair] = []
        self._embeddings = self._probed = torch.empty(0)
        self._autocast: torch.dtype | None = None
        # One token does not meet every expert of a mixture, so it cannot vouch for them.
        self._can_check = not any("expert" in name for name, _ in taps.backbone.named_parameters())

    def pairs_for(self, prefix: list[int]) -> list[Pair]:
        """For each layer, the keys and values of the start of `prefix`. Empty where keeping them would not pay."""
        tokens = self._tokens
        # An accelerator runs the prefix beside the rows in less time than the check would take.
        pays = len(tokens) >= _LEAST_TOKENS and lies_on_cpu(self._taps.backbone)
        if not (pays and self._can_check and prefix[: len(tokens)] == tokens):
            return []
        embeddings = self._embedded()
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        is_alike = autocast == self._autocast and _same(embeddings, self._embeddings)
        if not (is_alike and _same(self._probe(self._pairs), self._probed)):
            # A pass of its own, so that rounding does not depend on the rows of whichever call came first.
            pairs = self._run(tokens, [])
            self._probed = self._probe(pairs)
            self._pairs, self._embeddings, self._autocast = pairs, embeddings, autocast
        return list(self._pairs)

    def _embedded(self) -> torch.Tensor:
        """The tokens' embeddings, and the start of any other table, such as learned positions."""
        backbone = self._taps.backbone
        words = backbone.get_input_embeddings()
        tables = [module for module in backbone.modules() if isinstance(module, torch.nn.Embedding)]
        # Some tables of positions start at an offset.
        others = [table.weight[: 2 * len(self._tokens)] for table in tables if table is not words]
        return torch.cat([part.flatten() for part in (words(torch.tensor(self._tokens)), *others)])

    def _probe(self, pairs: list[Pair]) -> torch.Tensor:
        extended = self._run([*self._tokens, self._tokens[-1]], pairs)
        return torch.cat([tensor[:, -1].flatten() for pair in extended for tensor in pair])

    def _run(self, tokens: list[int], known: list[Pair]) -> list[Pair]:
        store = KeyValueStore(prefix=list(known))
        with packed_inputs(self._taps.backbone, Packed(store, tokens, [])) as inputs:
            self._taps(torch.zeros(0, dtype=torch.long), **inputs)
        return store.prefix


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.dtype == second.dtype and torch.equal(first, second)
