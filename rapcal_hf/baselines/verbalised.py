"""Verbalised confidence."""

import re

from rapcal_hf.backends.local import Engine
from rapcal_hf.baselines.asking import AskingMethod
from rapcal_hf.data import Table


class Verbalised(AskingMethod):
    """The percentage that the model states. A reply without one counts in `failures_`. Arguments as `PTrue`."""

    instruction = "Say how likely the proposed answer to each question is to be correct, from 0% to 100%."
    cue = "Confidence in per cent:"
    replies = ("10%", "90%")

    def _replies(self, engine: Engine, rows: Table) -> list[float | None]:
        return [parse_percentage(text) for text in engine.answer(rows).texts]


def parse_percentage(reply: str) -> float | None:
    """The reply's first number over 100, or None if it has no number or one above 100."""
    number = re.search(r"\d+(\.\d+)?", reply)
    return float(number[0]) / 100 if number and float(number[0]) <= 100 else None
