"""Features from a model's token statistics and states. Saved heads name them, so a definition never changes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rapcal_hf.core.trace import ENTROPY, LOG_FLOOR, LOG_PROB, N_STATISTICS, RUNNER_UP, STOP, Trace

# Closer to 1 than this, float32 rounding would decide a probability's logit.
_LOG_CEILING = math.log1p(-1e-3)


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


def _logit(log_prob: torch.Tensor) -> torch.Tensor:
    bounded = log_prob.clamp(LOG_FLOOR, _LOG_CEILING)
    return bounded - (-bounded.expm1()).log()


def _count(readings: Readings) -> torch.Tensor:
    return readings.lengths.clamp(min=1)


def _masked(readings: Readings, column: int) -> torch.Tensor:
    return readings.tokens[..., column] * readings.answer_mask


def _unless_empty(readings: Readings, log_prob: torch.Tensor) -> torch.Tensor:
    return log_prob.masked_fill(readings.lengths == 0, LOG_FLOOR)


TOKEN_STATISTICS: dict[str, Callable[[Readings], torch.Tensor]] = {
    "joint_logit": lambda r: _logit(r.log_likelihood),
    "mean_logit": lambda r: _logit(r.log_likelihood / _count(r)),
    "lowest_logit": lambda r: _logit(_unless_empty(r, _masked(r, LOG_PROB).amin(1))),
    "first_logit": lambda r: _logit(_unless_empty(r, r.tokens[:, 0, LOG_PROB])),
    "log_length": lambda r: r.lengths.float().log1p(),
    "joint_probability": lambda r: r.log_likelihood.exp(),
    "lowest_probability": lambda r: _masked(r, LOG_PROB).amin(1).exp() * (r.lengths > 0),
    "strongest_rival": lambda r: r.tokens[..., RUNNER_UP].masked_fill(~r.answer_mask, -8).amax(1).clamp(min=-8),
    "first_entropy": lambda r: r.tokens[:, 0, ENTROPY],
    "mean_entropy": lambda r: _masked(r, ENTROPY).sum(1) / _count(r),
    "stop_log_prob": lambda r: r.after_answer[:, STOP],
}


def bounded_parts(traces: Sequence[Trace], most_tokens: int = 1_000_000) -> Iterator[slice]:
    """Runs of traces that stay small when padded to their longest, so that one long reply costs little memory."""
    start = longest = 0
    for index, trace in enumerate(traces):
        longest = max(longest, len(trace.statistics))
        if index > start and longest * (index + 1 - start) > most_tokens:
            yield slice(start, index)
            start, longest = index, len(trace.statistics)
    yield slice(start, len(traces))
