"""A frozen copy of a head that needs no model, as the reader of another head."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from rapcal_hf.core.passages import EMPTY_CONTEXT
from rapcal_hf.core.rows import Row
from rapcal_hf.core.span import Evidence, Span
from rapcal_hf.core.trace import Trace
from rapcal_hf.readers.reader import Reader, open_reader
from rapcal_hf.tasks import Task

PRETRAINED_LOGIT, NO_CONTEXT = "pretrained_logit", "no_context"
# As in `CalibrationHead.standardise`.
_CLIP = 6.0


class PretrainedReader(Reader):
    """Gives a linear head's logit, and the features that it is computed from. Without context they are zero.

    A head that lists it starts from that logit, and learns only what to add. The weights are part of its config, so
    it stays the same when a later release retrains the original.

    Args:
        name: The original's name.
        readers: Its readers, as it stores them.
        mean, spread: How it standardises their features.
        weight: What each standardised feature adds to the first raw one, and then the intercept.
    """

    name = "pretrained"

    def __init__(
        self,
        name: str,
        readers: Sequence[Mapping[str, Any]],
        mean: Sequence[float],
        spread: Sequence[float],
        weight: Sequence[float],
    ) -> None:
        self._readers = list(map(open_reader, readers))
        self._mean, self._spread, self._weight = np.array(mean), np.array(spread), np.array(weight)
        self.statistics = (PRETRAINED_LOGIT, NO_CONTEXT, *(name for own in self._readers for name in own.statistics))

    def read(self, rows: Sequence[Row], traces: Sequence[Trace], task: Task) -> np.ndarray:
        flags = (self.flags(row, trace.text, task) for row, trace in zip(rows, traces, strict=True))
        has_context = np.array([EMPTY_CONTEXT not in own for own in flags])
        is_read = has_context.repeat([len(trace.spans) for trace in traces])
        found = np.zeros((len(is_read), len(self.statistics)))
        found[:, 1] = ~is_read
        if has_context.any():
            kept = list(compress(rows, has_context)), list(compress(traces, has_context))
            features = np.hstack([np.reshape(own.read(*kept, task), (is_read.sum(), -1)) for own in self._readers])
            design = ((features - self._mean) / self._spread).clip(-_CLIP, _CLIP)
            found[is_read, 0] = features[:, 0] + design @ self._weight[:-1] + self._weight[-1]
            found[is_read, 2:] = features
        return found

    def evidence(self, row: Row, spans: Sequence[Span], task: Task) -> list[list[Evidence]] | None:
        return next(filter(None, (own.evidence(row, spans, task) for own in self._readers)), None)

    def flags(self, row: Row, reply: str, task: Task) -> list[str]:
        return [flag for own in self._readers for flag in own.flags(row, reply, task)]

    def load(self) -> None:
        for own in self._readers:
            own.load()

    def pretrained(self) -> dict[str, str | None]:
        return {name: licence for own in self._readers for name, licence in own.pretrained().items()}
