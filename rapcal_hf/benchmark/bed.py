"""The test bed: each data set's pool of questions, as each model answers and reads it."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from rapcal_hf._atomic import atomic_file
from rapcal_hf.baselines.reader import Reader
from rapcal_hf.benchmark.cache import CHUNK_ROWS, INPUT_COLUMNS, ReadingCache
from rapcal_hf.benchmark.pools import draw_pool, locate_set, split_pool
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.data import ReadOptions, Row, Table, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.heads.head import digest_of
from rapcal_hf.heads.readings import Readings
from rapcal_hf.heads.storage import unknown_model
from rapcal_hf.modeling.loading import cached_commit
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.workflows._grade import resolve_grader
from rapcal_hf.workflows._models import open_model

# Each row carries its set, the model that answered it and its place in the pool, to find its readings by.
ORIGIN = "_origin"
_SAVE_EVERY = 100


class Bed:
    """Computes a chunk of a pool only when a row of it is asked for."""

    def __init__(self, recipe: Recipe, data_dir: Path, cache_dir: Path) -> None:
        self.recipe, self.data_dir, self.cache_dir = recipe, data_dir, cache_dir
        self._grader = resolve_grader(recipe.grader)
        self._pools: dict[str, Table] = {}
        self._answered: dict[tuple[str, str, int], list[Row]] = {}
        self._readers: dict[str, CachedReader] = {}

    def reader(self, model: str) -> "CachedReader":
        if model not in self._readers:
            self._readers[model] = CachedReader(model, self)
        return self._readers[model]

    def keep_only(self, models: Sequence[str]) -> None:
        """Free the backbones and readings of other models."""
        self._readers = {name: reader for name, reader in self._readers.items() if name in models}

    def pool(self, name: str) -> Table:
        if name not in self._pools:
            table = self._read(name)
            table.require("question")
            labelled = [i for i, row in enumerate(table) if row.get("answers") or row.get("correct") is not None]
            if len(labelled) < len(table):
                table.require("answers", hint="A benchmark needs gold `answers`, or `prediction` with `correct`.")
            pool = table.select(draw_pool(table, self.recipe.train_rows + self.recipe.test_rows))
            if len(pool) < 10:
                raise InputError(f"{table.source} has {len(pool)} distinct questions, and a benchmark needs 10.")
            self._pools[name] = pool
        return self._pools[name]

    def positions(self, name: str, seed: int) -> tuple[Sequence[int], Sequence[int]]:
        """The training and the test rows of a pool. A small pool is divided in the same proportion."""
        share = self.recipe.train_rows / (self.recipe.train_rows + self.recipe.test_rows)
        training, test = split_pool(len(self.pool(name)), share, seed)
        return training.tolist(), test.tolist()

    def rows(self, name: str, model: str, positions: Sequence[int]) -> Table:
        """These rows of a pool, with `model`'s graded answers."""
        found = (self.chunk(name, model, at // CHUNK_ROWS)[at % CHUNK_ROWS] for at in positions)
        return self.pool(name).select(positions).with_rows(found)

    def chunk(self, name: str, model: str, index: int) -> list[Row]:
        if (name, model, index) not in self._answered:
            start = index * CHUNK_ROWS
            asked = self.pool(name)[start : start + CHUNK_ROWS]
            if any(row.get("prediction") is not None or row.get("correct") is not None for row in asked):
                asked.require("prediction", hint="Give a prediction in every row of a benchmark's set, or in none.")
                texts = [row["prediction"] for row in asked]
            else:
                texts = self.reader(model).cache.answer(asked).texts
            answered = [
                {**row, "prediction": text, ORIGIN: (name, model, start + offset)}
                for offset, (row, text) in enumerate(zip(asked, texts, strict=True))
            ]
            self._answered[name, model, index] = grade_rows(asked.with_rows(answered), self._grader)
        return self._answered[name, model, index]

    def _read(self, name: str) -> Table:
        entry = self.recipe.sets.get(name, name)
        options = dict(entry) if isinstance(entry, Mapping) else {"data": entry}
        data = locate_set(options.pop("data"), self.data_dir)
        return read_table(data, ReadOptions(**{"limit": self.recipe.limit, **options}))


class CachedReader(Reader):
    """Loads its backbone only if something is missing from the cache."""

    def __init__(self, name: str, bed: Bed) -> None:
        super().__init__(self._open)
        self.name, self._bed = name, bed
        self._chunks: dict[tuple[str, str, int], Readings] = {}

    @cached_property
    def backbone_config(self) -> Any:
        options = self._bed.recipe.model_options
        wanted = {key: options[key] for key in ("revision", "token", "trust_remote_code") if key in options}
        try:
            return AutoConfig.from_pretrained(self.name, **wanted)
        except (OSError, ValueError) as error:
            raise unknown_model(self.name, error) from error

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What tells these weights from any others, without loading them."""
        _ = self.backbone_config  # Fetching it puts the commit in the Hub's cache.
        options = {key: value for key, value in self._bed.recipe.model_options.items() if key != "token"}
        files = sorted(path for path in Path(self.name).glob("*") if path.is_file())
        revision = cached_commit(self.name, **options) or [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files
        ]
        dtype = "auto" if torch.accelerator.is_available() else "float32"
        return {"name": self.name, "dtype": dtype, **options, "revision": revision}

    @cached_property
    def cache(self) -> ReadingCache:
        folder = self._bed.cache_dir / "readings"
        return ReadingCache(folder, self.identity, self._bed.recipe.prompt_config, lambda: self.engine)

    def readings(self, rows: Table) -> Readings:
        wanted = defaultdict(list)
        for index, (name, model, position) in enumerate(row[ORIGIN] for row in rows):
            wanted[name, model, position // CHUNK_ROWS].append((index, position % CHUNK_ROWS))
        parts = [self._chunk(*key)[[offset for _, offset in found]] for key, found in wanted.items()]
        order = torch.tensor([index for found in wanted.values() for index, _ in found])
        return Readings.cat(parts)[order.argsort()]

    def per_row(self, rows: Table, compute: Callable[[Table], list[Any]], *about: Any) -> list[Any]:
        path = self._bed.cache_dir / "rows" / f"{digest_of([self.cache.identity, about])[:32]}.json"
        known = json.loads(path.read_bytes()) if path.exists() else {}
        keys = [digest_of([row.get(name) for name in (*INPUT_COLUMNS, "prediction")])[:24] for row in rows]
        missing = [index for index, key in enumerate(keys) if key not in known]
        for start in range(0, len(missing), _SAVE_EVERY):
            part = missing[start : start + _SAVE_EVERY]
            known.update(zip((keys[index] for index in part), compute(rows.select(part)), strict=True))
            with atomic_file(path) as draft:
                draft.write_text(json.dumps(known))
        return [known[key] for key in keys]

    def _chunk(self, name: str, model: str, index: int) -> Readings:
        if (name, model, index) not in self._chunks:
            rows = self._bed.chunk(name, model, index)
            self._chunks[name, model, index] = self.cache.read(rows, [row["prediction"] for row in rows])
        return self._chunks[name, model, index]

    def _open(self) -> CalibratedCausalLM:
        model = open_model(self.name, {**self._bed.recipe.model_options, "prompt": self._bed.recipe.prompt_config})
        assert isinstance(model, CalibratedCausalLM)
        return model
