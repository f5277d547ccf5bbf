"""A backend that knows a text's class by a word in it, with noise and a strong bias for the first class."""

import zlib

import numpy as np

from rapcal_hf.core.trace import LOG_PROB, Trace
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.factory import head_scorer

CLASSES = ["apple", "berry", "cherry"]


class ToyClassifier:
    name = "toy_classifier"
    provides = frozenset({"token_probs", "distributions", "states"})

    def digest(self):
        return self.name

    def check(self, rows, *, writing):
        rows.require("question", *([] if writing else ["prediction"]))

    def write(self, rows, task, decoding):
        raise AssertionError("options are read, never written")

    def read(self, rows, task, batch_size, advance=lambda _: None):
        return [self._trace(row["question"].partition("Text: ")[2], row["prediction"], task) for row in rows]

    def _trace(self, text, option, task):
        noise = np.random.default_rng(zlib.crc32(f"{text} {option}".encode())).standard_normal(7)
        statistics = np.zeros((2, 4))
        statistics[0, LOG_PROB] = -12 + 1.5 * (option in text) + 4 * (option == CLASSES[0]) + noise[0]
        state = np.array([name in text for name in CLASSES] * 2) + noise[1:]
        return Trace(option, task.spans({}, option), statistics, states=state[None, None])


def toy_scorer(head=None, **settings):
    config = HeadConfig.for_backbone("linear", 3, lambda _: 6, "choice", task_settings=settings)
    return head_scorer(head or CalibrationHead(config), ToyClassifier())


def toy_rows(count, start=0, cycle=CLASSES):
    golds = ((number, cycle[number % len(cycle)]) for number in range(start, start + count))
    return [{"question": f"{gold} number {number}", "choices": CLASSES, "answers": [gold]} for number, gold in golds]
