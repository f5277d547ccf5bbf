"""What is particular to heads that read an API's `token_probs`. docs/apis.md says how it was chosen."""

from collections.abc import Callable, Iterator, Sequence

import torch

from rapcal_hf.heads.readings import LOG_PROB, Readings


def _lowest_probability(readings: Readings) -> torch.Tensor:
    return (readings.tokens[..., LOG_PROB] * readings.answer_mask).amin(1).exp() * (readings.lengths > 0)


# Beside the logits, these let a linear head bend. Saved heads name them, so a released definition never changes.
PROBABILITY_STATISTICS: dict[str, Callable[[Readings], torch.Tensor]] = {
    "joint_probability": lambda readings: readings.log_likelihood.exp(),
    "lowest_probability": _lowest_probability,
}
# The first is the head's starting point. An API's answers can be long, and then the joint is far too low.
STATISTICS = ("mean_logit", "joint_logit", "lowest_logit", "first_logit", "log_length", *PROBABILITY_STATISTICS)
# For `recalibrate`. Such a head cannot see that a domain is harder, so its correction is held back less.
CORRECTION_PENALTIES = {"statistics": 10.0, "states": 1.0, "intercept": 1.0}


def bounded_parts(token_probs: Sequence[Sequence[float]], most_tokens: int = 1_000_000) -> Iterator[slice]:
    """Runs of rows that stay small when padded to their longest, so that one long answer costs little memory."""
    start = longest = 0
    for index, probabilities in enumerate(token_probs):
        longest = max(longest, len(probabilities))
        if index > start and longest * (index + 1 - start) > most_tokens:
            yield slice(start, index)
            start, longest = index, len(probabilities)
    yield slice(start, len(token_probs))
