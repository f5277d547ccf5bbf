"""Slow or paid work, stored under a hash of its input so that no rerun repeats it."""

import json
import logging
import os
import re
import secrets
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar

from tqdm.auto import tqdm

from rapcal_hf.core.files import create
from rapcal_hf.core.json_values import tagged, untagged
from rapcal_hf.core.keys import Key, digest
from rapcal_hf.core.rows import Advance, Row
from rapcal_hf.errors import InputError

if TYPE_CHECKING:
    from rapcal_hf.data import Table

logger = logging.getLogger(__name__)
Value = TypeVar("Value")
# Positions among the rows that were asked about, each with JSON values or an `ERROR`, in any order.
Outcomes: TypeAlias = Generator[tuple[int, Row], None, None]

# Rows that are computed together.
CHUNK_ROWS = 512
# In a trainer's output folder: the features of an unfinished run; and teachers' opinions, which outlast the run.
WORK_FOLDER, OPINIONS_FOLDER = ".rapcal-work", ".rapcal-opinions"
# The kind of key whose work may have been paid for. No other store removes it.
PAID = "requests"
# The only field of a value that records a failure. It never hides another writer's result.
ERROR = "error"
# Slow work should survive a power cut, and an fsync for each of many quick values would be slow itself.
_FSYNC_SECONDS = 2
_RECOMPUTABLE = re.compile(rf"v\d+-(?!{PAID}-)\w+-[0-9a-f]{{16}}-[0-9a-f]+\.jsonl?|\.rapcal-.*\.tmp\.json")


class Processes(Protocol):
    """The processes that share out a run, as Accelerate's `PartialState` describes them."""

    process_index: int
    num_processes: int

    def wait_for_everyone(self) -> None: ...


class _Alone:
    process_index, num_processes = 0, 1

    def wait_for_everyone(self) -> None:
        """There is nobody to wait for."""


ALONE: Processes = _Alone()


def shared_key(key: Key, processes: Processes) -> Key:
    """The first process's key. That of a user's object may hold its address or device, which differ in the others."""
    if processes.num_processes == 1:
        return key
    from accelerate.utils import gather_object

    return gather_object([key])[0]


def chunks_of(table: "Table") -> Iterator["Table"]:
    return (table[start : start + CHUNK_ROWS] for start in range(0, len(table), CHUNK_ROWS))


class Store(Mapping[str, Any]):
    """The results of one kind of work, by the hash of a row or of a chunk of rows.

    Each instance appends to a file of its own and reads everyone's, so processes and machines share a folder without
    a lock. Only the positions of the values are held in memory. A line that was cut short counts as missing.

    >>> from rapcal_hf.data import Table
    >>> store = Store(None, Key("doubles", []))
    >>> list(store.map(Table([{"n": 1}, {"n": 2}]), lambda rows, advance: [2 * row["n"] for row in rows]))
    [2, 4]

    Args:
        folder: Where the files are. Without one, the values stay in memory.
        key: Covers all that shapes the results besides the rows: the model, the prompt and the settings.
        processes: The processes that share the work. All of them must make the same calls of `map` and `sync`.

    Attributes:
        in_memory: The values that are not read from a file.
    """

    def __init__(self, folder: Path | None, key: Key, processes: Processes = ALONE) -> None:
        self.folder, self.processes, self._key, self._writer = folder, processes, key, secrets.token_hex(6)
        self.in_memory: dict[str, Any] = {}
        self._positions: dict[str, tuple[Path, int]] = {}
        self._synced_at = time.monotonic()
        self._scan()

    def __contains__(self, key: object) -> bool:
        return key in self.in_memory or key in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.in_memory.keys() | self._positions.keys())

    def __len__(self) -> int:
        return len(self.in_memory.keys() | self._positions.keys())

    def __getitem__(self, key: str) -> Any:
        if key in self.in_memory:
            return self.in_memory[key]
        path, offset = self._positions[key]
        with path.open("rb") as file:
            file.seek(offset)
            return _entries(file.readline())[key]

    def put(self, key: str, value: object, umask: int = 0) -> None:
        """Write a value immediately. `umask` keeps the file as private as the rows that the value came from."""
        if self.folder is None:
            self.in_memory[key] = value
            return
        line = json.dumps({"key": key, "outcome": value}, default=tagged).encode()
        self.folder.mkdir(parents=True, exist_ok=True)
        create(path := self.folder / f"{self._key.name}-{self._writer}{umask:03o}.jsonl", umask)
        try:
            with path.open("ab") as file:
                offset = file.tell() + 1
                file.write(b"\n" + line)  # The line break goes first, so that a truncated line corrupts no other.
                if time.monotonic() - self._synced_at >= _FSYNC_SECONDS:
                    file.flush()
                    os.fsync(file.fileno())
                    self._synced_at = time.monotonic()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        self._positions[key] = path, offset

    def fill(
        self, rows: "Table", keys: Sequence[str], ask: Callable[["Table"], Outcomes], advance: Advance
    ) -> Outcomes:
        """Call `ask` on the rows that have no result under their key, and store each outcome as it comes.

        Rows that failed in an earlier run go last. They are not yielded, so they count toward no failure limit.
        """
        missing = [index for index, key in enumerate(keys) if key not in self or ERROR in self[key]]
        missing.sort(key=lambda index: keys[index] in self)
        advance(len(keys) - len(missing))
        with closing(ask(rows.select(missing))) as outcomes:
            for position, outcome in outcomes:
                is_retry = (key := keys[missing[position]]) in self
                self.put(key, outcome, rows.umask)
                advance(1)
                if not is_retry:
                    yield missing[position], outcome

    def resume_hint(self, results: str) -> str:
        """For the message of a stopped `fill`: where its results are, if any were stored."""
        if self.folder is None or all(ERROR in outcome for outcome in self.values()):
            return ""
        return f" The {results} so far are kept in {self.folder}: repeat the command to ask for the rest."

    def once(self, compute: Callable[[], Value], key: str = digest()) -> Value:
        """What `compute` returns, or what it returned in an earlier run."""
        if key not in self:
            self.put(key, compute())
        return self[key]

    def map(
        self, rows: "Table", step: Callable[["Table", Advance], Iterable[Value]], title: str | None = None
    ) -> Iterable[Value]:
        """Each row's result, in order. They are read from disk, as often as they are iterated.

        `step` gets each chunk that is not stored yet, and gives a result for each of its rows. With a `title` there
        is a progress bar.
        """
        return self.map_chunks(chunks_of(rows), step, title, len(rows))

    def map_chunks(
        self,
        chunks: Iterable["Table"],
        step: Callable[["Table", Advance], Iterable[Value]],
        title: str | None = None,
        total: int | None = None,
    ) -> Iterable[Value]:
        """As `map`, for `total` rows that do not fit in memory."""
        keys, rank = [], self.processes.process_index
        self.processes.wait_for_everyone()
        with tqdm(total=total, desc=title, unit="row", disable=not title or rank > 0) as bar:
            for index, chunk in enumerate(chunks):
                keys.append(key := str(index) if self.folder is None else digest(*chunk))
                if key in self and index == 0:
                    logger.info("Resuming from the rows in %s.", self.folder)
                if key in self or index % self.processes.num_processes != rank:
                    bar.update(len(chunk))
                else:
                    self._put_chunk(key, chunk, list(step(chunk, bar.update)))
        self.sync()
        return _Results(self, keys)

    def sync(self) -> None:
        """Wait for the other processes, and read their values."""
        self.processes.wait_for_everyone()
        if self.processes.num_processes > 1 and self.folder is None:
            from accelerate.utils import gather_object

            self.in_memory = dict(gather_object(list(self.in_memory.items())))
        elif self.processes.num_processes > 1:
            self._scan()
            self.processes.wait_for_everyone()  # Until then, nobody may remove the files.

    def remove(self) -> None:
        """Delete this store's files, any others that were not paid for, and the folder if it is then empty."""
        if self.folder is None:
            return
        with suppress(OSError):  # The user may have had a folder of this name, and their files stay.
            for path in {*self._files(), *(p for p in self.folder.iterdir() if _RECOMPUTABLE.fullmatch(p.name))}:
                path.unlink()
            self.folder.rmdir()

    def _put_chunk(self, key: str, chunk: "Table", results: list[Value]) -> None:
        try:
            self.put(key, results, chunk.umask)
        except (TypeError, ValueError):
            for index, result in enumerate(results):
                try:
                    json.dumps(result, default=tagged)
                except (TypeError, ValueError) as error:
                    raise InputError(f"{chunk.where(index)} cannot be written: {error}.") from None
            raise

    def _files(self) -> list[Path]:
        if self.folder is None:
            return []
        # Version 1 named a file by 16 or 32 digits of its key's hash. Those files come first, as the older ones.
        prefixes = [self._key.name] if self._key.v1 is None else [digest(self._key.v1)[:16], self._key.name]
        return [path for prefix in prefixes for path in sorted(self.folder.glob(f"{prefix}*.json*"))]

    def _scan(self) -> None:
        for path in self._files():
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    entries = _entries(line)
                    if len(entries) > 1:  # Reading the whole line again for each of them would be slow.
                        self.in_memory |= entries
                    for key, value in entries.items():
                        if key not in self or not (isinstance(value, dict) and ERROR in value):
                            self._positions[key] = path, offset
                    offset += len(line)


@dataclass
class _Results(Generic[Value]):
    store: Store
    keys: list[str]

    def __iter__(self) -> Iterator[Value]:
        for number, key in enumerate(self.keys, 1):
            if (results := self.store.get(key)) is None:
                raise InputError(
                    f"Chunk {number} in {self.store.folder} is missing or damaged. Run the command again to redo it. "
                    "Several machines need a file system that they share."
                )
            yield from results


def _entries(line: bytes) -> dict[str, Any]:
    """A line's values by key. Earlier versions wrote a part of a row cache, or a chunk, as a file of one line."""
    with suppress(ValueError):
        match json.loads(line, object_hook=untagged):
            case {"key": str(key), "outcome": value}:
                return {key: value}
            case {"rows": [dict(part)]} if part and all(re.fullmatch("[0-9a-f]{24}", key) for key in part):
                return part
            case {"input": str(key), "rows": results}:
                return {key: results}
    return {}
