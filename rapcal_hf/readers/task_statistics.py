"""The readers of the features that a task defines itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.core.rows import Row
from rapcal_hf.core.trace import Trace
from rapcal_hf.grading.graders import question_text
from rapcal_hf.readers.reader import Reader
from rapcal_hf.tasks import Task


@dataclass
class TextReader(Reader):
    """Some of a task's `text_statistics`, computed from the question and each span's text."""

    statistics: Sequence[str]

    def read(self, rows: Sequence[Row], traces: Sequence[Trace], task: Task) -> list[list[float]]:
        functions = [task.text_statistics[name] for name in self.statistics]
        return [
            [function(question_text(row), final_answer(span.text)) for function in functions]
            for row, trace in zip(rows, traces, strict=True)
            for span in trace.spans
        ]


@dataclass
class TraceReader(Reader):
    """Some of a task's `trace_statistics`, computed from the whole row and its trace."""

    statistics: Sequence[str]

    def read(self, rows: Sequence[Row], traces: Sequence[Trace], task: Task) -> np.ndarray:
        functions = [task.trace_statistics[name].compute for name in self.statistics]
        pairs = zip(map(task.shown, rows), traces, strict=True)
        return np.vstack([np.array([function(row, trace) for function in functions]).T for row, trace in pairs])
