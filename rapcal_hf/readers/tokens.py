"""The statistics that heads read. Saved heads name them, so a released definition never changes."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch

from rapcal_hf.core.trace import ENTROPY, LOG_FLOOR, LOG_PROB, RUNNER_UP, STOP, Trace
from rapcal_hf.readers.readings import Readings

# Closer to 1 than this, float32 rounding would decide a probability's logit.
_LOG_CEILING = math.log1p(-1e-3)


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
