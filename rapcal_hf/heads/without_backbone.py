"""What is particular to heads that read an API's `token_probs`. docs/apis.md says how it was chosen."""

from collections.abc import Iterator, Sequence

# The first is the head's starting point. An API's answers can be long, and then the joint is far too low.
STATISTICS = (
    "mean_logit",
    "joint_logit",
    "lowest_logit",
    "first_logit",
    "log_length",
    "joint_probability",
    "lowest_probability",
)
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
