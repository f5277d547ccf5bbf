"""One reply that a local model is generating in a batch."""

from collections.abc import Callable

from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.replies import ReplyWriter
from rapcal_hf.core.trace import LOG_PROB, Trace


class Writing:
    """What `LocalBackend.start` returns. It advances whenever the backend takes a step, for whichever caller.

    Args:
        engine: Runs the job, from now on.
        job: With `writer` as its writer.
        writer: Knows the text.
        contrast_of: Gives the job that reads the finished reply under another prompt, if the task wants one.
        trace_of: Makes the trace, from that job too.
    """

    def __init__(
        self,
        engine: Engine,
        job: Job,
        writer: ReplyWriter,
        contrast_of: Callable[[], Job | None],
        trace_of: Callable[[Job | None], Trace],
    ) -> None:
        self._engine, self._job, self._writer = engine, job, writer
        self._contrast_of, self._trace_of = contrast_of, trace_of
        self._contrast: Job | None = None
        job.on_done = self._read_contrast
        engine.add([job], recheck=not len(engine))

    @property
    def text(self) -> str:
        """As much of the final answer as later tokens cannot change."""
        if self._job.writer:
            self._writer.settle(self._job.reply)
        return self._writer.text

    @property
    def done(self) -> bool:
        return (self._contrast or self._job).done

    @property
    def prompt_tokens(self) -> int:
        return len(self._job.prompt)

    @property
    def completion_tokens(self) -> int:
        return len(self._job.reply)

    @property
    def logprobs(self) -> list[tuple[int, float, list[tuple[int, float]]]]:
        """Once it is done: each token, its log-probability, and the likeliest tokens in its place with theirs."""
        job = self._job
        others = job.alternatives or [[] for _ in job.reply]
        return [(token, float(job.statistics[at][LOG_PROB]), others[at]) for at, token in enumerate(job.reply)]

    def trace(self) -> Trace:
        """The finished reply. Call it once: the job then lets go of its states."""
        if self._job.error:
            raise self._job.error
        return self._trace_of(self._contrast)

    def cancel(self) -> None:
        """Drop the work that is left. Any thread may call this."""
        self._engine.cancel([self._contrast or self._job])

    def _read_contrast(self, job: Job) -> None:
        if job.error is None and (contrast := self._contrast_of()) is not None:
            self._contrast = contrast
            self._engine.add([contrast], recheck=False)
