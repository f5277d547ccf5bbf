"""A backend in one file: it repeats a question's first two words, and now and then says "um" instead."""

import random

import numpy as np

from rapcal_hf.backends import Trace, register_backend


@register_backend
class Parrot:
    name = "parrot"
    provides = frozenset({"token_probs"})

    def digest(self):
        return self.name

    def check(self, rows, *, writing):
        rows.require("question", *([] if writing else ["prediction"]))

    def write(self, rows, task, decoding):
        for position, row in reversed(list(enumerate(rows))):
            draws = random.Random(row["question"])
            words = [word if draws.random() < 0.7 else "um" for word in row["question"].split()[:2]]
            yield position, self._trace(row, task, " ".join(words))

    def read(self, rows, task, batch_size, advance=lambda _: None):
        advance(len(rows))
        return [self._trace(row, task, row["prediction"]) for row in rows]

    def _trace(self, row, task, reply):
        """One token a character, each as likely as the next whatever it says."""
        draws = random.Random(row["question"] + reply)
        offsets = np.array([(at, at + 1) for at in range(len(reply))]).reshape(-1, 2)
        probabilities = [draws.uniform(0.7, 1) for _ in reply]
        return Trace.from_probabilities(reply, task.spans(row, reply), probabilities, offsets)
