"""Sampling whose draws belong to the row, not to the batch that it runs in."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True)
class Sampler:
    """Draws tokens at `temperature`, with one of `seeds` for each row."""

    temperature: float
    seeds: Sequence[str]

    def of_rows(self, rows: Sequence[int]) -> "Sampler":
        return replace(self, seeds=[self.seeds[row] for row in rows])

    def choose(self, logits: torch.Tensor, steps: Sequence[int]) -> torch.Tensor:
        """A token for each row of `logits`, where `steps` count the tokens that each has drawn before."""
        draws = [random.Random(f"{seed} {step}").random() for seed, step in zip(self.seeds, steps, strict=True)]
        totals = (logits.float() / self.temperature).softmax(-1).cumsum_(-1)
        # The first token whose total reaches a level above zero has a probability above zero.
        levels = (1 - totals.new_tensor(draws)[:, None]).clamp(min=1e-9) * totals[:, -1:]
        return torch.searchsorted(totals, levels)[:, 0]
