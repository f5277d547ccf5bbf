"""Heads whose one reader looks each span up in the context, word for word. They need no encoder."""

from rapcal_hf import CalibrationHead
from rapcal_hf.core.passages import EMPTY_CONTEXT, has_context, passages_in
from rapcal_hf.core.span import Evidence
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.readers import Reader


class Quoting(Reader):
    name = "quoting"
    statistics = ("quoted_logit",)

    def read(self, rows, traces, task):
        found = (self.evidence(row, trace.spans, task) for row, trace in zip(rows, traces, strict=True))
        return [[3.0 if evidence else -3.0] for own in found for evidence in own]

    def evidence(self, row, spans, task):
        passages = passages_in(row)
        return [
            [
                Evidence.of(passages, number, start, start + len(span.text))
                for number, passage in enumerate(passages)
                if span.text and (start := passage.find(span.text)) >= 0
            ]
            for span in spans
        ]

    def flags(self, row, reply, task):
        return [] if has_context(row) else [EMPTY_CONTEXT]

    def pretrained(self):
        return {"acme/encoder": "MIT"}


QUOTING = {"type": "quoting", "config": {}, "statistics": ["quoted_logit"]}


def quoting_head(task="chat", **training):
    config = HeadConfig(reads="prediction", statistics=(), task=task, readers=(QUOTING,))
    config.training = {"stage": "fit", **training}
    return CalibrationHead(config)
