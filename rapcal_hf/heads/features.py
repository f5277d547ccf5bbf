"""The statistics that heads read. Saved heads name them, so a released definition never changes."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from rapcal_hf.evaluation.grading import question_text
from rapcal_hf.evaluation.reasoning import final_answer
from rapcal_hf.heads.readings import BEST, ENTROPY, LOG_FLOOR, LOG_PROB, RUNNER_UP, STOP, Readings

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
    "first_margin": lambda r: r.tokens[:, 0, BEST].exp() - r.tokens[:, 0, RUNNER_UP].exp(),
    "first_entropy": lambda r: r.tokens[:, 0, ENTROPY],
    "mean_entropy": lambda r: _masked(r, ENTROPY).sum(1) / _count(r),
    "highest_entropy": lambda r: _masked(r, ENTROPY).amax(1),
    "stop_log_prob": lambda r: r.after_answer[:, STOP],
}


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _question_overlap(question: str, answer: str) -> float:
    asked, said = set(_words(question)), _words(answer)
    return sum(word in asked for word in said) / max(1, len(said))


TEXT_STATISTICS: dict[str, Callable[[str, str], float]] = {"question_overlap": _question_overlap}


def text_statistics(
    names: Sequence[str], rows: Sequence[Mapping[str, Any]], predictions: Sequence[str]
) -> torch.Tensor:
    """`(rows, names)`: the statistics that need the words, not the backbone."""
    pairs = [(question_text(row), final_answer(text)) for row, text in zip(rows, predictions, strict=True)]
    values = [[TEXT_STATISTICS[name](*pair) for name in names] for pair in pairs]
    return torch.tensor(values, dtype=torch.float32).view(len(pairs), len(names))
