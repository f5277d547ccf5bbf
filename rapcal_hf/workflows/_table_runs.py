"""What the workflows that turn a table into a table share: a checked input, and a journalled run to the output."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from rapcal_hf.core import store
from rapcal_hf.core.keys import Key
from rapcal_hf.core.rows import Advance
from rapcal_hf.data import Data, ReadOptions, Row, Table, iter_tables, like_input, read_table
from rapcal_hf.data.journal import ALONE, Journal, Processes, all_at_once
from rapcal_hf.data.losses import Grade
from rapcal_hf.data.output import Origin, TableOutput, table_output


@dataclass
class TableRun:
    """Rows that can be gone through more than once in flat memory, and where their results go.

    Attributes:
        prepare: Checks a chunk of the input, and makes of it the rows that are to be worked on.
    """

    data: Data
    options: ReadOptions | None
    out: str | os.PathLike[str] | None
    prepare: Callable[[Table], Table] = lambda chunk: chunk

    def __post_init__(self) -> None:
        is_file = isinstance(self.data, str | os.PathLike) and os.path.isfile(self.data)
        self._rows = (self.data, self.options) if is_file else (read_table(self.data, self.options), None)
        self.total = self.answered = self._umask = 0
        self._output: TableOutput | None = None

    @contextmanager
    def writing(self, command: str, grade: Grade, *, force: bool, others: object = ()) -> Iterator[None]:
        """Check `out` and be its only writer. `others` are the inputs beside the rows."""
        origin = Origin(f"{command} {self.options}", [self._rows[0], others], self._given_chunks, grade)
        with table_output(self.out, origin, force=force) as self._output:
            yield

    def chunks(self) -> Iterator[Table]:
        return map(self.prepare, self._given_chunks())

    def _given_chunks(self) -> Iterator[Table]:
        return iter_tables(*self._rows, rows=store.CHUNK_ROWS)

    def check(self, check: Callable[[Table], object] = len) -> None:
        """Go through the rows once and count them, so that a bad one stops the run before any long or paid work."""
        self.total = self.answered = 0
        for chunk in self.chunks():
            check(chunk)
            self.total, self._umask = self.total + len(chunk), self._umask | chunk.umask
            self.answered += sum(row.get("prediction") is not None for row in chunk)

    def complete(
        self,
        process: Callable[[Table, Advance], Iterable[Row]],
        key: Key,
        title: str | None,
        processes: Processes = ALONE,
        chunks: Callable[[], Iterator[Table]] | None = None,
    ) -> Data | None:
        """Write what `process` makes of each chunk to `out`, or without one return it in the input's form.

        `key` covers all that shapes the output besides the rows. A rerun with the same one skips finished chunks.
        """
        chunks, kept = chunks or self.chunks, Journal(self.out, key)
        count = kept.run(chunks(), all_at_once(process), title=title, total=self.total, processes=processes)
        if self._output is None:
            if processes.num_processes > 1:
                from accelerate.utils import gather_object

                kept.in_memory = dict(gather_object(list(kept.in_memory.items())))
            return like_input(
                Table.concat(chunk.with_rows(rows) for chunk, rows in kept.outcomes(chunks())), self.data
            )
        if processes.process_index == 0:
            kept.finish(count, partial(self._output.write, umask=self._umask))
        processes.wait_for_everyone()
        return None
