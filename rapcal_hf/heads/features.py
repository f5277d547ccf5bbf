"""The statistics that heads read. Saved heads name them, so a released definition never changes."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from rapcal_hf.grading.graders import question_text
from rapcal_hf.grading.reasoning import final_answer
from rapcal_hf.heads.readings import ENTROPY, LOG_FLOOR, LOG_PROB, RUNNER_UP, STOP, Readings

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


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _novelty(question: str, answer: str) -> float:
    """The share of the answer's letters that are in words which the question lacks."""
    asked, said = set(_words(question)), _words(answer)
    return sum(len(word) for word in said if word not in asked) / max(1, sum(map(len, said)))


TEXT_STATISTICS: dict[str, Callable[[str, str], float]] = {
    "novel_likelihood": _novelty,
    "log_characters": lambda _, answer: math.log1p(len(answer)),
    "has_digit": lambda _, answer: any(map(str.isdecimal, answer)),
}
# These are multiplied by the answer's likelihood: a likely answer that only echoes the question shows nothing.
_WEIGHTED_BY_LIKELIHOOD = ("novel_likelihood",)


def statistics(
    readings: Readings, names: Sequence[str], from_text: torch.Tensor, text_names: Sequence[str]
) -> torch.Tensor:
    """`(rows, names + text_names)`, where `from_text` is what `text_statistics` gave for `text_names`."""
    columns = [TOKEN_STATISTICS[name](readings) for name in names]
    for name, column in zip(text_names, from_text.to(readings.tokens.device).unbind(1), strict=True):
        columns.append(column * readings.log_likelihood.exp() if name in _WEIGHTED_BY_LIKELIHOOD else column)
    return torch.stack(columns, dim=1)


def text_statistics(
    names: Sequence[str], rows: Sequence[Mapping[str, Any]], predictions: Sequence[str]
) -> torch.Tensor:
    """`(rows, names)`: the statistics that need the words, not the backbone."""
    pairs = [(question_text(row), final_answer(text)) for row, text in zip(rows, predictions, strict=True)]
    values = [[TEXT_STATISTICS[name](*pair) for name in names] for pair in pairs]
    return torch.tensor(values, dtype=torch.float32).view(len(pairs), len(names))
