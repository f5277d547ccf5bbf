"""A head without a model whose reader finds evidence for wrong spans too, and which a test can keep busy."""

import re
import threading

from rapcal_hf.core.passages import passages_in
from rapcal_hf.core.span import Evidence
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from tests.support.quoting import QUOTING, Quoting

HELD = {**QUOTING, "type": "held"}


class Held(Quoting):
    """A span is supported if a passage has it word for word. Its evidence is each line that has its first word.

    While a test has cleared `may_read`, it sets `is_held` and waits, as if for a slow model.
    """

    name = "held"

    def __init__(self):
        self.is_loaded, self.may_read, self.is_held = False, threading.Event(), threading.Event()
        self.may_read.set()

    def load(self):
        self.is_loaded = True

    def read(self, rows, traces, task):
        if not self.may_read.is_set():
            self.is_held.set()
            assert self.may_read.wait(60)
        pairs = ((row, span) for row, trace in zip(rows, traces, strict=True) for span in trace.spans)
        return [[3.0 if any(span.text in text for text in passages_in(row)) else -3.0] for row, span in pairs]

    def evidence(self, row, spans, task):
        texts = passages_in(row)
        lines = [
            Evidence.of(texts, n, *line.span()) for n, text in enumerate(texts) for line in re.finditer(".+", text)
        ]
        return [[line for line in lines if span.text.partition(" ")[0] in line.text] for span in spans]


def held_head():
    config = HeadConfig(reads="prediction", statistics=(), task="chat", readers=[HELD], training={"stage": "fit"})
    return CalibrationHead(config)
