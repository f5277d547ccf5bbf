"""The one thread that owns the model, and the queue through which concurrent requests share its batches."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple

from rapcal_hf.data import Row, Table

# The clients of a shared batch get their replies together, and come back within moments of each other.
_QUIET_SECONDS, _LONGEST_GATHERING = 0.01, 0.1


class QueueFull(Exception):
    """The request was not accepted, and may be sent again."""


class _Request(NamedTuple):
    table: Table
    future: Future[list[Row]]


class Batcher:
    """Runs `process` on the rows of waiting requests together, first come, first served.

    Args:
        process: Gives one row for each row of a table. It is only ever called from the worker thread.
        batch_rows: Requests are joined up to this many rows. A larger one runs alone.
        max_queue_rows: The most rows that may wait.
    """

    def __init__(self, process: Callable[[Table], list[Row]], batch_rows: int, max_queue_rows: int) -> None:
        self._process, self._batch_rows, self._max_queue_rows = process, batch_rows, max_queue_rows
        self._queue: deque[_Request] = deque()
        self._changed = threading.Condition()
        self._is_closing = False
        self._worker = threading.Thread(target=self._work, name="rapcal-model", daemon=True)
        self.queued_rows = self.finished_rows = self.finished_batches = 0

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        """Accept no more, and return when all that was accepted is done."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._worker.join()

    def submit(self, table: Table) -> Future[list[Row]]:
        with self._changed:
            if self._is_closing:
                raise QueueFull("The server is shutting down.")
            if self.queued_rows + len(table) > self._max_queue_rows:
                raise QueueFull(
                    f"The queue is full: {self.queued_rows:,} rows are waiting, and the limit is "
                    f"{self._max_queue_rows:,}. Try again shortly."
                )
            self._queue.append(request := _Request(table, Future()))
            self.queued_rows += len(table)
            self._changed.notify()
        return request.future

    def _work(self) -> None:
        was_shared = False
        while batch := self._next_batch(gather=was_shared):
            was_shared = len(batch) > 1
            if wanted := [request for request in batch if request.future.set_running_or_notify_cancel()]:
                self._run(wanted)

    def _next_batch(self, gather: bool) -> list[_Request]:
        """The next requests, or none once the queue is closed and empty. A lone client is never kept waiting."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closing)
            deadline = time.monotonic() + _LONGEST_GATHERING
            while gather and self.queued_rows < self._batch_rows and time.monotonic() < deadline:
                gather = self._changed.wait(_QUIET_SECONDS)
            batch: list[_Request] = []
            rows = 0
            while self._queue and (not batch or rows + len(self._queue[0].table) <= self._batch_rows):
                batch.append(self._queue.popleft())
                rows += len(batch[-1].table)
            self.queued_rows -= rows
            return batch

    def _run(self, batch: list[_Request]) -> None:
        """After a failure each half runs again, until the request at fault stands alone."""
        try:
            joined = Table.concat(request.table for request in batch)
            rows = iter(joined.with_rows(self._process(joined)))
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
                return
        else:
            self.finished_rows += len(joined)
            self.finished_batches += 1
            for request in batch:
                request.future.set_result(list(islice(rows, len(request.table))))
            return
        # Outside the handler, whose traceback would hold on to the failed batch's tensors.
        self._run(batch[: len(batch) // 2])
        self._run(batch[len(batch) // 2 :])
