"""One reply that a local model is generating in a batch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.replies import ReplyWriter
from rapcal_hf.core.trace import LOG_PROB, Trace


def with_contrast(trace: Trace, contrast: Job) -> Trace:
    """The trace with the statistics of the job that read its reply under another prompt."""
    contrast.states = []
    return replace(trace, contrast=np.array(contrast.statistics))


@dataclass(eq=False)
class Writing:
    """What `LocalBackend.start` returns. It advances whenever the backend takes a step, for whichever caller.

    Attributes:
        job: It is added to `engine` immediately, with `writer` as its writer.
        contrast_of: Gives the job that reads the finished reply under another prompt, if the task wants one.
        trace_of: Makes the finished reply's trace.
    """

    engine: Engine
    job: Job
    writer: ReplyWriter
    contrast_of: Callable[[], Job | None]
    trace_of: Callable[[], Trace]
    _contrast: Job | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.job.on_done = self._read_contrast
        self.engine.add([self.job], recheck=not len(self.engine))

    @property
    def text(self) -> str:
        """As much of the final answer as later tokens cannot change."""
        if self.job.writer:
            self.writer.settle(self.job.reply)
        return self.writer.text

    @property
    def done(self) -> bool:
        return (self._contrast or self.job).done

    @property
    def prompt_tokens(self) -> int:
        return len(self.job.prompt)

    @property
    def completion_tokens(self) -> int:
        return len(self.job.reply)

    @property
    def logprobs(self) -> list[tuple[int, float, list[tuple[int, float]]]]:
        """Once it is done: each token, its log-probability, and the likeliest tokens in its place with theirs."""
        job = self.job
        others = job.alternatives or [[] for _ in job.reply]
        return [(token, float(job.statistics[at][LOG_PROB]), others[at]) for at, token in enumerate(job.reply)]

    def trace(self) -> Trace:
        """The finished reply. Call it once: the job then frees its states."""
        if self.job.error:
            raise self.job.error
        return self.trace_of() if self._contrast is None else with_contrast(self.trace_of(), self._contrast)

    def cancel(self) -> None:
        """Drop the work that is left. Any thread may call this."""
        self.engine.cancel([self._contrast or self.job])

    def _read_contrast(self, job: Job) -> None:
        if job.error is None and (contrast := self.contrast_of()) is not None:
            self._contrast = contrast
            self.engine.add([contrast], recheck=False)
