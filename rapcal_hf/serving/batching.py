"""The one thread that owns the model, and the queue through which concurrent requests share its batches."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, Protocol

from rapcal_hf.core.rows import Advance
from rapcal_hf.data import Row, Table
from rapcal_hf.serving.errors import QueueFull

# The clients of a shared batch get their replies together, and come back within moments of each other.
_QUIET_SECONDS, _MAX_GATHER_SECONDS = 0.01, 0.1


class StepwiseWork(Protocol):
    """Replies that advance with every decoding step (continuous batching). Only the worker calls these."""

    def begin(self) -> None: ...

    def poll(self) -> list[Row] | None:
        """The scored rows, once all are generated."""

    def cancel(self) -> None: ...


class _Abandoned(Exception):
    """Every request in the running batch was cancelled."""


def _fail(future: Future[list[Row]], error: BaseException) -> None:
    """A panic in a Rust library is not an `Exception`, and must stop neither the worker nor the event loop."""
    if not isinstance(error, Exception):
        cause, error = error, RuntimeError(f"{type(error).__name__}: {error}")
        error.__cause__ = cause
    with suppress(InvalidStateError):  # It was cancelled meanwhile.
        future.set_exception(error)


class _Part(NamedTuple):
    """At most a batch of a request's rows. The parts of a request share its `future` and its `finished` rows."""

    table: Table
    future: Future[list[Row]]
    finished: list[Row]
    is_last: bool


class Batcher:
    """Runs `process` on the rows of queued requests together, in order of arrival, and `step` between batches.

    Args:
        process: Gives one row for each row of a table. It is only ever called from the worker thread, and is
            interrupted where it reports progress if nobody waits for those rows any more.
        batch_rows: Requests are joined, or cut, to at most this many rows.
        max_queue_rows: The maximum number of queued rows.
        step: Advances all `StepwiseWork` by one pass. Without it, rows never wait for a fuller batch.
    """

    def __init__(
        self,
        process: Callable[[Table, Advance], list[Row]],
        batch_rows: int,
        max_queue_rows: int,
        step: Callable[[], None] | None = None,
    ) -> None:
        self._process, self._batch_rows, self._max_queue_rows, self._step = process, batch_rows, max_queue_rows, step
        self._joining: deque[tuple[StepwiseWork, Future[list[Row]]]] = deque()
        self._running: dict[StepwiseWork, Future[list[Row]]] = {}
        self._queue: deque[_Part] = deque()
        self._changed = threading.Condition()
        self._is_closing = False
        self._worker = threading.Thread(target=self._work, name="rapcal-model", daemon=True)
        self._second = ThreadPoolExecutor(1, "rapcal-readers")
        self.queued_rows = self.finished_rows = self.finished_batches = 0

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        """Stop accepting work, and wait for the accepted work to finish."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._worker.join()
        self._second.shutdown()

    def submit(self, table: Table) -> Future[list[Row]]:
        """Queue a non-empty table. Cancelling the future drops its unfinished rows."""
        future: Future[list[Row]] = Future()
        finished: list[Row] = []
        with self._changed:
            if self._is_closing:
                raise QueueFull("The server is shutting down.")
            if self.queued_rows + len(table) > self._max_queue_rows:
                raise QueueFull(
                    f"The queue is full: {self.queued_rows:,} rows are waiting, and the limit is "
                    f"{self._max_queue_rows:,}. Try again shortly."
                )
            for start in range(0, len(table), self._batch_rows):
                end = start + self._batch_rows
                self._queue.append(_Part(table[start:end], future, finished, end >= len(table)))
            self.queued_rows += len(table)
            future.add_done_callback(self._drop)
            self._changed.notify()
        return future

    def join(self, work: StepwiseWork) -> Future[list[Row]]:
        """Begin `work` before the next step. Cancelling the result cancels it."""
        future: Future[list[Row]] = Future()
        with self._changed:
            if self._is_closing:
                raise QueueFull("The server is shutting down.")
            self._joining.append((work, future))
            self._changed.notify()
        return future

    def aside(self, work: Callable[[], list[Row]]) -> Future[list[Row]]:
        """Run slow work that does not need the model on a second thread, in order of arrival."""
        return self._second.submit(work)

    def step_until(self, future: Future[list[Row]]) -> list[Row]:
        """The result of `future`, for `process`. Replies keep advancing while it waits."""
        while not future.done():
            self._poll_stepwise_work()
            if self._running:
                self._take_step()
            else:
                wait([future], _QUIET_SECONDS)
        return future.result()

    def _drop(self, future: Future[list[Row]]) -> None:
        with self._changed:
            self.queued_rows -= sum(len(part.table) for part in self._queue if part.future is future)
            self._queue = deque(part for part in self._queue if part.future is not future)

    def _work(self) -> None:
        was_shared = False
        while (batch := self._next_batch(gather=was_shared and not self._running)) is not None:
            was_shared = len(batch) > 1 and self._step is not None
            self._run(batch)
            self._poll_stepwise_work()
            if self._running:
                self._take_step()

    def _poll_stepwise_work(self) -> None:
        """Begin new work, and drop what is done, has failed or is no longer wanted."""
        joined = dict(self._joining.popleft() for _ in range(len(self._joining)))
        self._running |= joined
        for work, future in list(self._running.items()):
            try:
                if work in joined and not future.done():
                    work.begin()
                if not future.done() and (rows := work.poll()) is not None:
                    self.finished_rows += len(rows)
                    future.set_result(rows)
            except BaseException as error:
                _fail(future, error)
            if future.done():
                work.cancel()
                del self._running[work]

    def _take_step(self) -> None:
        assert self._step is not None
        try:
            self._step()
        except BaseException as error:  # It fails all the work that shared the pass.
            for work, future in self._running.items():
                work.cancel()
                _fail(future, error)
            self._running.clear()

    def _next_batch(self, gather: bool) -> list[_Part] | None:
        """The next parts, if any, or None once it is closed and all is done. A lone client is never kept waiting."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._joining or self._running or self._is_closing)
            if not self._queue:
                return [] if self._joining or self._running else None
            deadline = time.monotonic() + _MAX_GATHER_SECONDS
            while gather and self.queued_rows < self._batch_rows and time.monotonic() < deadline:
                gather = self._changed.wait(_QUIET_SECONDS)
            batch: list[_Part] = []
            rows = 0
            while self._queue and rows + len(self._queue[0].table) <= self._batch_rows:
                batch.append(self._queue.popleft())
                rows += len(batch[-1].table)
            self.queued_rows -= rows
            return batch

    def _run(self, parts: list[_Part]) -> None:
        """A batch that fails is bisected, so that only the request at fault gets the error."""
        if not (batch := [part for part in parts if not part.future.done()]):
            return

        def between_steps(_: int) -> None:
            self._poll_stepwise_work()
            if all(part.future.done() for part in batch):
                raise _Abandoned

        try:
            joined = Table.concat(part.table for part in batch)
            rows = iter(joined.with_rows(self._process(joined, between_steps)))
        except BaseException as error:
            if len(batch) == 1:
                _fail(batch[0].future, error)
                return
        else:
            self.finished_rows += len(joined)
            self.finished_batches += 1
            for part in batch:
                part.finished.extend(islice(rows, len(part.table)))
                if part.is_last:
                    with suppress(InvalidStateError):
                        part.future.set_result(part.finished)
            return
        # Outside the handler, whose traceback would hold on to the failed batch's tensors.
        self._run(batch[: len(batch) // 2])
        self._run(batch[len(batch) // 2 :])
