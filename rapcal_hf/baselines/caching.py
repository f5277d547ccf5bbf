"""The backend that methods read: it runs its model once for a row, however many methods and splits ask."""

from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm
from transformers import PreTrainedConfig

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Decoding, write_in_order
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.baselines.fingerprints import OWN_PACKAGES, fingerprint
from rapcal_hf.core.keys import Key, digest_of
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.store import Store, chunks_of
from rapcal_hf.core.trace import Trace
from rapcal_hf.data import Row, Table
from rapcal_hf.data.table import without_columns
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.grading.graders import question_text
from rapcal_hf.heads.config import HEAD_KINDS, layer_read_by
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.modeling.opening import Model
from rapcal_hf.tasks import Span
from rapcal_hf.tasks.task import DEFAULT_TASK, Task

Value = TypeVar("Value")
# The methods judge a reply as a whole.
TASK = Task.named(DEFAULT_TASK)
_BOUNDS = "span_bounds"


class CachingBackend:
    """What a `Method` gets as its model: a `Backend` that loads it only when a row is missing from the cache.

    The cache is in `folder`, if there is one. `identity` is JSON that identifies the model's weights and prompt.

    Attributes:
        layers: The layers whose hidden states a trace holds. The last is the model's last.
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
        # Keyed by rows, settings and code, since several methods start from the same source head.
        self.source_heads: dict[str, Model] = {}
        self._stores: dict[str, Store] = {}

    @cached_property
    def model(self) -> CalibratedCausalLM:
        """The model itself, with its `backbone` and `tokenizer`. Calls of it are not cached."""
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
            return list(map(_stored, write_in_order(self._local, missing, task, decoding)))

        found = self.per_row(rows, compute, "write", task.name, decoding.digest(), columns=task.input_columns)
        for index, (row, stored) in enumerate(zip(rows, found, strict=True)):
            answered, spans = {**row, "prediction": stored["text"]}, task.spans(row, stored["text"])
            # Reading a reply gives the trace that generating it gave, unless its spans have changed since.
            as_read = {**stored, "flags": [flag for flag in stored["flags"] if flag != "truncated"]}
            key = _key(with_cut(answered, stored.get("bounds")), task.input_columns)
            self._store("read", task.name).in_memory[key] = as_read
            if stored.get("bounds") != bounds_of(spans):
                (trace,) = self.read(rows.select([index]).with_rows([answered]), task)
                stored = {**_stored(trace), "flags": stored["flags"]}
            yield index, _restored(stored, spans)

    def read(
        self, rows: Table, task: Task = TASK, batch_size: int = DEFAULT_BATCH_SIZE, advance: Advance = silent
    ) -> list[Trace]:
        """The trace of each row's `prediction`: its likelihood, token statistics and hidden states."""

        def compute(missing: Table) -> list[Row]:
            return list(map(_stored, self._local.read(missing, task, batch_size)))

        spans = [task.spans(row, row["prediction"]) for row in rows]
        cut = rows.with_rows(map(with_cut, rows, map(bounds_of, spans)))
        found = self.per_row(cut, compute, "read", task.name, columns=task.input_columns)
        advance(len(rows))
        return list(map(_restored, found, spans))

    def sample(self, rows: Table, count: int, decoding: Decoding) -> list[list[str]]:
        """`count` sampled answers to each row's question."""

        def draw(missing: Table) -> list[list[str]]:
            return [[answer.text for answer in own] for own in self.model.sample(missing, count, **settings)]

        settings = {name: getattr(decoding, name) for name in ("max_new_tokens", "temperature", "top_p", "seed")}
        others = (decoding.max_new_tokens, decoding.top_p, decoding.seed)
        unusual = () if others == (None, 1, 0) else others
        return self.per_row(rows, draw, "SelfConsistency", count, decoding.temperature, *unusual)

    def under(self, prompt: PromptConfig) -> LocalBackend:
        """The model under another prompt. Its replies and its next-token logprobs are cached too."""
        return _Reprompted(self, prompt)

    def known(self, rows: Table, *about: object) -> list[Any] | None:
        """What `per_row` has stored, if that is every row."""
        store, keys = self._store(*about), list(map(_key, rows))
        return [store[key] for key in keys] if all(key in store for key in keys) else None

    def per_row(
        self, rows: Table, compute: Callable[[Table], Sequence[Value]], *about: object, columns: Sequence[str] = ()
    ) -> list[Value]:
        """`compute`'s value for each row, as JSON or arrays.

        It may depend on the row's prompt and prediction, on these further `columns`, and on what is in `about`.
        """
        if self._folder is None:
            return [value for chunk in chunks_of(rows) for value in compute(chunk)]
        if getattr(compute, "__module__", "").partition(".")[0] not in OWN_PACKAGES:
            about = (*about, fingerprint(compute).digest)  # A user's function may be edited under the same name.
        store, keys = self._store(*about), [_key(row, columns) for row in rows]
        missing = rows.select(index for index, key in enumerate(keys) if key not in store)
        with tqdm(total=len(missing), desc="Backbone", unit="row", leave=False, disable=not missing) as bar:
            for chunk in chunks_of(missing):
                for row, value in zip(chunk, compute(chunk), strict=True):
                    store.put(_key(row, columns), value, rows.umask)
                bar.update(len(chunk))
        return [store[key] for key in keys]

    def _store(self, *about: object) -> Store:
        if (key := digest_of([self.digest(), about])) not in self._stores:
            self._stores[key] = Store(self._folder, Key("passes", key, v1=key))
        return self._stores[key]


class _Reprompted(LocalBackend):
    """Caches the model's output, and not a method's verdict, so that a changed method needs no new pass."""

    def __init__(self, cache: CachingBackend, prompt: PromptConfig) -> None:
        super().__init__(cache.model.backbone, cache.model.tokenizer, prompt)
        self._per_row, self._prompt_key = cache.per_row, prompt.key()

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        write = super().write

        def compute(missing: Table) -> list[Row]:
            traces = dict(write(missing, task, decoding))
            return [_stored(traces[index]) for index in range(len(missing))]

        found = self._per_row(rows, compute, "reply", self._prompt_key, task.name, decoding.digest())
        for index, (row, stored) in enumerate(zip(rows, found, strict=True)):
            yield index, _restored(stored, task.spans(row, stored["text"]))

    def next_token_log_probs(
        self, rows: Sequence[Row], token_ids: Sequence[int], batch_size: int = DEFAULT_BATCH_SIZE
    ) -> NDArray[np.float32]:
        read, ids = super().next_token_log_probs, list(map(int, token_ids))
        table = rows if isinstance(rows, Table) else Table(rows)
        found = self._per_row(table, lambda part: list(read(part, ids, batch_size)), "next", self._prompt_key, ids)
        return np.array(found, np.float32).reshape(len(rows), len(ids))


def _key(row: Row, columns: Sequence[str] = ()) -> str:
    # Stored keys name `schema` and the bounds only where they are set, and leave out options that the prompt lists.
    names = dict.fromkeys(("schema", _BOUNDS, *columns))
    if "choices" in names and all(str(option) in question_text(row) for option in row.get("choices") or ()):
        del names["choices"]
    others = [row[column] for column in names if row.get(column)]
    return digest_of([*map(row.get, (*PROMPT_COLUMNS, "prediction", "sample")), *others])[:24]


def bounds_of(spans: Sequence[Span]) -> list[list[int]] | None:
    """The offsets of a reply's spans. A reply that is judged whole needs none."""
    return [[span.start, span.end] for span in spans if not span.is_whole] or None


def with_cut(row: Row, bounds: object) -> Row:
    """The row, with the offsets of its spans as part of its cache key: the states are those of the spans."""
    return {**row, _BOUNDS: bounds}


def _stored(trace: Trace) -> Row:
    return {**without_columns(vars(trace), ["spans"]), "bounds": bounds_of(trace.spans)}


def _restored(stored: Row, spans: Sequence[Span]) -> Trace:
    return Trace(**{**without_columns(stored, ["bounds"]), "spans": spans, "flags": tuple(stored["flags"])})
