"""Verbalised confidence."""

import re

from rapcal_hf.backends.backend import Decoding, write_in_order
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.baselines.asking import AskingMethod
from rapcal_hf.baselines.caching import TASK
from rapcal_hf.data import Table

# Not the tail of a word, of a longer number or of a negative one.
_NUMBER = r"(?<![\w.,\-−])(?P<number>\d*\.?\d+)"
_STATEMENTS = (
    rf"{_NUMBER} ?(?:%|％|per ?cent)",
    rf"^\W*{_NUMBER} ?(?:/|out of) ?(?P<scale>10|100)\W*$",
    # Beside other words, a number without a unit is more often the question's answer than a confidence.
    rf"^\W*(?:(?:about|around|approximately|roughly|confidence)\W+)?(?P<bare>){_NUMBER}\W*$",
)


class Verbalised(AskingMethod):
    """The percentage that the model states. A reply without one counts in `failures_`.

    Args:
        shots: The numbers of worked examples to choose from.
        seed: Draws the validation rows.
    """

    instruction = "Say how likely the proposed answer to each question is to be correct, from 0% to 100%."
    cue = "Confidence in per cent:"
    replies = ("10%", "90%")

    def _replies(self, backend: LocalBackend, rows: Table) -> list[float | None]:
        return [parse_percentage(trace.text) for trace in write_in_order(backend, rows, TASK, Decoding())]


def parse_percentage(reply: str) -> float | None:
    """The confidence that a reply states, as a fraction; None if it states none, or one that cannot be.

    >>> [parse_percentage(reply) for reply in ("85%", "85", "0.85", "8/10", "120%", "8 legs")]
    [0.85, 0.85, 0.85, 0.8, None, None]
    """
    for statement in _STATEMENTS:
        if found := re.search(statement, reply, re.IGNORECASE):
            number, parts = float(found["number"]), found.groupdict()
            is_fraction = "bare" in parts and "." in found["number"] and number <= 1
            scale = 1 if is_fraction else int(parts.get("scale", 100))
            return number / scale if number <= scale else None
    return None
