"""The spans of many traces as tensors: what features are computed from, with or without gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rapcal_hf.heads.trace import LOG_FLOOR, LOG_PROB, N_STATISTICS, Trace

# Logits that are described at once on a CPU, so that the temporaries stay in its cache.
_CPU_BLOCK = 2**18


@dataclass
class Readings:
    """A batch of answers, or of their spans, as the backbone saw them, in float32.

    Attributes:
        tokens: `(rows, positions, 4)`, as `Trace.statistics`. Positions after `lengths[i]` are zero.
        lengths: `(rows,)`, the number of answer tokens.
        states: `(rows, layers, width)`, the mean hidden state of the answer's tokens.
    """

    tokens: torch.Tensor
    lengths: torch.Tensor
    states: torch.Tensor

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: torch.Tensor | slice | list[int]) -> "Readings":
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
        # Position 0 is the prompt's last token, which is no part of the answer.
        weighted = states * ((positions > 0) / count[rows].clamp(min=1))[:, None, None]
        means = states.new_zeros(len(lengths), *states.shape[1:]).index_add(0, rows, weighted)
        return cls(table.index_put((rows, positions), tokens), count, means)

    @classmethod
    def of(cls, traces: Sequence[Trace]) -> "Readings":
        """One row for each span of each trace."""
        ranges = [(trace, trace.tokens_of(span)) for trace in traces for span in trace.spans]
        lengths = [len(within) for _, within in ranges]
        tokens = np.zeros((len(ranges), max(lengths, default=0) + 1, N_STATISTICS), dtype=np.float32)
        for row, (trace, within) in enumerate(ranges):
            tokens[row, : len(within) + 1] = trace.statistics[within.start : within.stop + 1]
        known = [trace.states for trace in traces if trace.states is not None]
        states = np.concatenate(known) if known else np.zeros((len(ranges), 0, 0))
        return cls(torch.from_numpy(tokens), torch.tensor(lengths), torch.from_numpy(states).float())


def describe_distributions(
    logits: torch.Tensor, stop_ids: torch.Tensor, chosen: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the four statistics for each row of `logits`, and the chosen tokens (by default the likeliest)."""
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
    return torch.stack([own, entropy, top.values[:, 1], stop], dim=1).clamp(min=LOG_FLOOR), chosen
