"""What a backbone shows of itself while it writes or reads answers: the raw material of all features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

# The columns of `Readings.tokens`, all in natural logarithms.
LOG_PROB, ENTROPY, BEST, RUNNER_UP, STOP = range(5)
# The entries of `Readings.states` for each layer.
POOLINGS = ("prompt_last", "answer_mean", "answer_last")
# Stands in for the logarithm of zero, and for the likelihood of an empty answer.
LOG_FLOOR = math.log(1e-12)
# Logits that are described at once on a CPU, so that the temporaries stay in its cache.
_CPU_BLOCK = 2**18


@dataclass
class Readings:
    """A batch of answers as the backbone saw them, in float32.

    Attributes:
        tokens: `(rows, positions, 5)`. Position j describes the distribution that answer token j came
            from; position `lengths[i]` is the one after the answer. Later ones are zero.
        lengths: `(rows,)`, the number of answer tokens.
        states: `(rows, layers, 3, width)`, pooled hidden states in the order of `POOLINGS`.
    """

    tokens: torch.Tensor
    lengths: torch.Tensor
    states: torch.Tensor

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> "Readings":
        return Readings(self.tokens[index], self.lengths[index], self.states[index])

    def cpu(self) -> "Readings":
        return Readings(self.tokens.cpu(), self.lengths.cpu(), self.states.cpu())

    @property
    def answer_mask(self) -> torch.Tensor:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device) < self.lengths[:, None]

    @property
    def after_answer(self) -> torch.Tensor:
        """The columns at the position where the answer could stop."""
        return self.tokens[torch.arange(len(self), device=self.tokens.device), self.lengths]

    @property
    def log_likelihood(self) -> torch.Tensor:
        """The joint log-probability of the answer. An empty one gets the floor, not the empty product."""
        joint = (self.tokens[..., LOG_PROB] * self.answer_mask).sum(1)
        return joint.masked_fill(self.lengths == 0, LOG_FLOOR)

    @classmethod
    def cat(cls, parts: Sequence["Readings"]) -> "Readings":
        longest = max(part.tokens.shape[1] for part in parts)
        padded = [torch.nn.functional.pad(p.tokens, (0, 0, 0, longest - p.tokens.shape[1])) for p in parts]
        return cls(torch.cat(padded), torch.cat([p.lengths for p in parts]), torch.cat([p.states for p in parts]))

    @classmethod
    def from_positions(
        cls,
        lengths: Sequence[int],
        rows: torch.Tensor,
        positions: torch.Tensor,
        tokens: torch.Tensor,
        states: torch.Tensor,
    ) -> "Readings":
        """Pool the `lengths[i] + 1` positions of each row i, given in any order. Gradients pass through."""
        count = torch.tensor(lengths, device=tokens.device)
        rows, positions = rows.to(tokens.device), positions.to(tokens.device)
        table = tokens.new_zeros(len(lengths), max(lengths) + 1, tokens.shape[1])
        length = count[rows]
        weights = (positions == 0, (positions > 0) / length.clamp(min=1), positions == length)
        zeros = states.new_zeros(len(lengths), *states.shape[1:])
        pooled = [zeros.index_add(0, rows, states * weight[:, None, None]) for weight in weights]
        return cls(table.index_put((rows, positions), tokens), count, torch.stack(pooled, dim=2))

    @classmethod
    def from_probabilities(cls, token_probs: Sequence[Sequence[float]]) -> "Readings":
        """The part that an API reveals: `LOG_PROB` alone, and no states."""
        lengths = [len(probs) for probs in token_probs]
        tokens = torch.zeros(len(lengths), max(lengths, default=0) + 1, STOP + 1)
        for row, probs in enumerate(token_probs):
            logs = torch.tensor(probs, dtype=torch.float64).log().clamp(min=LOG_FLOOR)
            tokens[row, : len(probs), LOG_PROB] = logs
        return cls(tokens, torch.tensor(lengths), torch.zeros(len(lengths), 0, len(POOLINGS), 0))


def describe_distributions(
    logits: torch.Tensor, stop_ids: torch.Tensor, chosen: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the five columns for each row of `logits`, and the chosen tokens (by default the likeliest)."""
    rows = max(1, _CPU_BLOCK // logits.shape[1]) if logits.is_cpu else len(logits)
    blocks, stop_ids = logits.split(rows), stop_ids.to(logits.device)
    given = [None] * len(blocks) if chosen is None else chosen.to(logits.device).split(rows)
    described = [_describe(block, stop_ids, own) for block, own in zip(blocks, given, strict=True)]
    columns, tokens = map(torch.cat, zip(*described, strict=True))
    return columns, tokens


def _describe(
    logits: torch.Tensor, stop_ids: torch.Tensor, chosen: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    log_probs = logits.float().log_softmax(-1)
    top = log_probs.topk(2, dim=-1)
    chosen = top.indices[:, 0] if chosen is None else chosen
    # Masked logits are minus infinity, and 0 * inf is NaN.
    entropy = -(log_probs.exp() * log_probs.clamp(min=-1e4)).sum(-1)
    stop = log_probs[:, stop_ids].clamp(min=-1e4).logsumexp(-1)
    own = log_probs.gather(1, chosen[:, None])[:, 0]
    return torch.stack([own, entropy, *top.values.unbind(1), stop], dim=1).clamp(min=LOG_FLOOR), chosen
