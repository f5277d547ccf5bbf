"""The one way through a long table: in chunks, by one writer, and on from wherever a kill stopped it."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from tqdm.auto import tqdm

from rapcal_hf.core.atomic import atomic_file
from rapcal_hf.core.json_values import tagged, untagged
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys import digest as digest_of
from rapcal_hf.core.lock import LOCK_FILE, claim  # noqa: F401
from rapcal_hf.core.rows import Advance
from rapcal_hf.core.store import ALONE, CHUNK_ROWS, Processes, chunks_of  # noqa: F401
from rapcal_hf.data.formats.common import unwritable
from rapcal_hf.data.table import Row, Table, umask_of
from rapcal_hf.data.writing import write_table
from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2.0
# The kind of key whose chunks may have been paid for. No other run removes them.
PAID = "requests"
# Chunks that can be computed again, and the drafts of chunks that a kill cut short.
_DISPOSABLE = re.compile(rf"v\d+-(?!{PAID}-)\w+-[0-9a-f]{{16}}-\d{{6,}}\.json|\.rapcal-.*\.tmp\.json")

# Given a chunk's unfinished rows and what earlier runs left of them, yields positions among those with outcomes.
Step: TypeAlias = Callable[[Table, list[Row], Advance], Iterable[tuple[int, Row]]]


def all_at_once(process: Callable[[Table, Advance], Iterable[Row]]) -> Step:
    """The step of a function that gives an outcome for every row, in order."""
    return lambda rows, _, advance: enumerate(process(rows, advance))


class Journal:
    """Keeps the finished chunks of a long run in the folder `OUT.partial`, so that a rerun skips them.

    Args:
        out: The result file. With None, the chunks stay in memory.
        key: Covers all that shapes the outcomes besides the rows: the model, the prompt and the settings.
        folder: Keep the chunks here instead, each under a name made from its rows, so that tables can share it.

    Each chunk has its own file, so several processes may put different chunks. One of them finishes.

    >>> table, journal = Table([{"n": 1}, {"n": 2}]), Journal(None, "double")
    >>> journal.run(chunks_of(table), all_at_once(lambda rows, _: [{"n": 2 * row["n"]} for row in rows]))
    1
    >>> journal.get(0, table)
    [{'n': 2}, {'n': 4}]
    """

    def __init__(self, out: str | os.PathLike[str] | None, key: Key | str, *, folder: Path | None = None) -> None:
        self._out, self._by_content = out, folder is not None
        # Chunks are written under the first name, and copied to it from the other.
        names, unversioned = ([key.name], key.v1) if isinstance(key, Key) else ([], key)
        self._names = names if unversioned is None else [*names, digest_of(unversioned)[:16]]
        self.folder = folder or (None if out is None else Path(f"{Path(out).expanduser()}.partial"))
        self.in_memory: dict[int, list[Row]] = {}

    def run(
        self,
        chunks: Iterable[Table],
        step: Step,
        *,
        title: str | None = None,
        total: int | None = None,
        processes: Processes = ALONE,
        is_final: Callable[[Row], bool] = bool,
    ) -> int:
        """Give `step` every row that has no final outcome yet, keep what it yields, and count the chunks.

        Outcomes are stored as they come, and also when `step` fails. A row without one has an empty dictionary.
        With a `title` there is a progress bar over `total` rows.
        """
        processes.wait_for_everyone()
        index = -1
        with tqdm(total=total, desc=title, unit="row", disable=not title or processes.process_index > 0) as bar:
            for index, chunk in enumerate(chunks):
                if index % processes.num_processes != processes.process_index:
                    bar.update(len(chunk))
                    continue
                stored = self.get(index, chunk)
                if stored and index == 0:
                    logger.info("Going on from the rows in %s.", self.folder)
                outcomes = stored or [{} for _ in chunk]
                todo = [position for position, outcome in enumerate(outcomes) if not is_final(outcome)]
                bar.update(len(chunk) - len(todo))
                if todo:
                    found = step(chunk.select(todo), [outcomes[position] for position in todo], bar.update)
                    self._keep(index, chunk, outcomes, ((todo[position], outcome) for position, outcome in found))
        processes.wait_for_everyone()
        return index + 1

    def outcomes(self, chunks: Iterable[Table]) -> Iterator[tuple[Table, list[Row]]]:
        """Each chunk of a finished run, with its outcomes."""
        for index, chunk in enumerate(chunks):
            yield chunk, self.get(index, chunk) or self._missing(index)

    def get(self, chunk_index: int, chunk_rows: Iterable[Row]) -> list[Row] | None:
        """Return the output of this chunk if it was stored with the same key and the same input rows."""
        if self.folder is None:
            return self.in_memory.get(chunk_index)
        digest = digest_of(*chunk_rows)
        for name in self._names:
            if (stored := self._load(name, chunk_index, digest)) and stored["input"] == digest:
                if name != self._names[0]:
                    self.put(chunk_index, chunk_rows, stored["rows"])
                return stored["rows"]
        return None

    def put(self, chunk_index: int, chunk_rows: Iterable[Row], output_rows: Iterable[Row]) -> None:
        """Store the output of one chunk, whole or not at all."""
        if self.folder is None:
            self.in_memory[chunk_index] = list(output_rows)
            return
        lines, digest = [], digest_of(*chunk_rows)
        for position, row in enumerate(output_rows):
            try:
                lines.append(json.dumps(row, default=tagged))
            except (TypeError, ValueError) as error:
                place = f"{position + 1} of chunk {chunk_index + 1}"
                raise unwritable(str(self._out or self.folder), place, error) from None
        with atomic_file(self._file(self._names[0], chunk_index, digest), umask_of(chunk_rows)) as draft:
            draft.write_text(f'{{"input": "{digest}", "rows": [{", ".join(lines)}]}}', "ascii")

    def finish(self, n_chunks: int, write: Callable[[Iterable[Row]], None] | None = None) -> None:
        """Write the first `n_chunks` chunks, by default to the result file, and remove the journal."""
        assert self._out is not None
        stored = (self._load(self._names[0], index) or self._missing(index) for index in range(n_chunks))
        (write or partial(write_table, path=self._out))(row for chunk in stored for row in chunk["rows"])
        self.remove()

    def remove(self) -> None:
        """Remove this run's chunks, and those of other runs that were not paid for."""
        if self.folder is None:
            return
        own = re.compile(rf"({'|'.join(self._names)})-\d{{6,}}\.json")
        with suppress(OSError):  # The user may have had a folder of this name, and their files stay.
            for entry in list(self.folder.iterdir()):
                if own.fullmatch(entry.name) or _DISPOSABLE.fullmatch(entry.name):
                    entry.unlink()
            self.folder.rmdir()

    def _keep(self, index: int, chunk: Table, outcomes: list[Row], found: Iterable[tuple[int, Row]]) -> None:
        unsaved_since = None
        try:
            for position, outcome in found:
                outcomes[position], unsaved_since = outcome, unsaved_since or time.monotonic()
                if time.monotonic() - unsaved_since > _SECONDS_BETWEEN_SAVES:
                    self.put(index, chunk, outcomes)
                    unsaved_since = None
        finally:
            if unsaved_since is not None:
                self.put(index, chunk, outcomes)

    def _file(self, name: str, chunk_index: int, digest: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{name}-{digest[:32] if self._by_content else f'{chunk_index:06d}'}.json"

    def _load(self, name: str, chunk_index: int, digest: str = "") -> dict[str, Any] | None:
        try:
            stored = json.loads(self._file(name, chunk_index, digest).read_bytes(), object_hook=untagged)
        except (FileNotFoundError, ValueError):
            return None
        return stored if isinstance(stored, dict) and stored.keys() == {"input", "rows"} else None

    def _missing(self, chunk_index: int) -> NoReturn:
        raise InputError(
            f"Chunk {chunk_index + 1} in {self.folder} is missing or damaged. Run the command again to redo it. "
            "Several machines need a file system that they share."
        )
