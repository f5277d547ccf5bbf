"""The backend that methods read: it runs its model once for a row, however many methods and splits ask."""

from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tqdm.auto import tqdm
from transformers import PreTrainedConfig

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Advance, Decoding, silent, write_in_order
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.data import Row, Table
from rapcal_hf.data.journal import Journal, chunks_of
from rapcal_hf.data.table import without_columns
from rapcal_hf.heads.config import HEAD_KINDS, layer_read_by
from rapcal_hf.heads.head import digest_of
from rapcal_hf.heads.trace import Trace
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.tasks import Span
from rapcal_hf.tasks.task import DEFAULT_TASK, Task
from rapcal_hf.training.examples import Model

Value = TypeVar("Value")
# The methods judge a reply as a whole.
TASK = Task.named(DEFAULT_TASK)
# All of a row that a model is shown.
SHOWN_COLUMNS = ("question", "context", "messages", "prediction", "sample")
_BOUNDS = "span_bounds"


class CachingBackend:
    """A `Backend` on a model that is loaded only when a row is missing from the cache.

    Args:
        load: Gives the model.
        config: Its backbone's config.
        folder: Where the cache is. Without one, nothing is kept.
        identity: JSON values that tell its weights and prompt from any others.
    """

    name, provides = LocalBackend.name, LocalBackend.provides

    def __init__(
        self,
        load: Callable[[], CalibratedCausalLM],
        config: PreTrainedConfig,
        folder: Path | None = None,
        identity: object = None,
    ) -> None:
        self._load, self._folder, self._identity = load, folder, identity
        text_config = config.get_text_config(decoder=True)
        self.depth, self.width = text_config.num_hidden_layers, text_config.hidden_size
        # Those of the linear head and of the paper's, so that all heads share one pass.
        self.layers = sorted({layer_read_by(kind, self.depth) for kind in HEAD_KINDS})
        # By their rows and settings: several methods start from the same source head.
        self.source_heads: dict[str, Model] = {}
        self._caches: dict[str, _RowCache] = {}

    @cached_property
    def model(self) -> CalibratedCausalLM:
        return self._load()

    @cached_property
    def _local(self) -> LocalBackend:
        return LocalBackend(self.model.backbone, self.model.tokenizer, self.model.prompt, self.layers)

    def digest(self) -> str:
        return digest_of([self._identity, self.layers])

    def check(self, rows: Table, *, writing: bool) -> None:
        LocalBackend.check(rows, writing=writing)

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        def compute(missing: Table) -> list[Row]:
            return [_stored(trace, task) for trace in write_in_order(self._local, missing, task, decoding)]

        found = self.per_row(rows, compute, "write", task.name, decoding.digest())
        for index, (row, stored) in enumerate(zip(rows, found, strict=True)):
            answered = {**row, "prediction": stored["text"]}
            spans = task.spans(row, stored["text"])
            # A reply reads as it was written, so reading it needs no second pass, unless it is cut anew.
            flags = [flag for flag in stored["flags"] if flag != "truncated"]
            self._cache("read", task.name).known[_key(_cut(answered, stored.get("bounds")))] = {
                **stored,
                "flags": flags,
            }
            if task.lists_spans and stored["bounds"] != _bounds(spans):
                stored = {**_stored(self.read(Table([answered]), task)[0], task), "flags": stored["flags"]}
            yield index, _restored(stored, spans)

    def read(
        self, rows: Table, task: Task = TASK, batch_size: int = DEFAULT_BATCH_SIZE, advance: Advance = silent
    ) -> list[Trace]:
        def compute(missing: Table) -> list[Row]:
            return [_stored(trace, task) for trace in self._local.read(missing, task, batch_size)]

        spans = [task.spans(row, row["prediction"]) for row in rows]
        cut = rows.with_rows(map(_cut, rows, map(_bounds, spans))) if task.lists_spans else rows
        found = self.per_row(cut, compute, "read", task.name)
        advance(len(rows))
        return list(map(_restored, found, spans))

    def per_row(self, rows: Table, compute: Callable[[Table], Sequence[Value]], *about: object) -> list[Value]:
        """`compute`'s value for each row, as JSON or arrays. `about` is all else that the values depend on."""
        if self._folder is None:
            return [value for chunk in chunks_of(rows) for value in compute(chunk)]
        cache, keys = self._cache(*about), list(map(_key, rows))
        missing = rows.select(index for index, key in enumerate(keys) if key not in cache.known)
        with tqdm(total=len(missing), desc="Backbone", unit="row", leave=False, disable=not missing) as bar:
            for chunk in chunks_of(missing):
                cache.add(chunk, compute(chunk))
                bar.update(len(chunk))
        return [cache.known[key] for key in keys]

    def _cache(self, *about: object) -> "_RowCache":
        if (key := digest_of([self.digest(), about])) not in self._caches:
            self._caches[key] = _RowCache(Journal(None, key, folder=self._folder))
        return self._caches[key]


class _RowCache:
    """A journal of numbered parts, in which a row is found by its content. Several runs may add to it."""

    def __init__(self, journal: Journal) -> None:
        self.known: dict[str, Any] = {}
        self._journal, self._parts = journal, 0
        self._catch_up()

    def add(self, rows: Table, values: Sequence[object]) -> None:
        found = dict(zip(map(_key, rows), values, strict=True))
        self.known.update(found)
        self._catch_up()
        self._journal.put(self._parts, [{"part": self._parts}], [found])
        self._parts += 1

    def _catch_up(self) -> None:
        while part := self._journal.get(self._parts, [{"part": self._parts}]):
            self.known.update(*part)
            self._parts += 1


def _key(row: Row) -> str:
    others = [row[column] for column in ("schema", _BOUNDS) if row.get(column)]
    return digest_of([*map(row.get, SHOWN_COLUMNS), *others])[:24]


def _bounds(spans: Sequence[Span]) -> list[list[int]]:
    return [[span.start, span.end] for span in spans]


def _cut(row: Row, bounds: object) -> Row:
    """The row, keyed by where its reply is cut too: the states are those of the spans."""
    return {**row, _BOUNDS: bounds}


def _stored(trace: Trace, task: Task) -> Row:
    bounds = {"bounds": _bounds(trace.spans)} if task.lists_spans else {}
    return {**{name: value for name, value in vars(trace).items() if name != "spans"}, **bounds}


def _restored(stored: Row, spans: Sequence[Span]) -> Trace:
    return Trace(**{**without_columns(stored, ["bounds"]), "spans": spans, "flags": tuple(stored["flags"])})
