"""Each data set's pool of questions, with each model's graded answers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import cast

import torch
from transformers import AutoConfig

from rapcal_hf.backends.backend import Decoding, write_in_order
from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.benchmark.pools import draw_pool, locate_set, split_pool
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.benchmark.results import local_files
from rapcal_hf.data import ReadOptions, Table, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.heads.storage import unknown_model
from rapcal_hf.modeling.loading import cached_commit
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.workflows._models import open_model

# Raise this when a change to prompts, decoding or traces alters what the cache's keys stand for.
_CACHE_VERSION = 2


class AnsweredPools:
    """Answers a row only when it is asked for."""

    def __init__(self, recipe: Recipe, data_dir: Path, cache_dir: Path) -> None:
        self.recipe, self.data_dir, self.cache_dir = recipe, data_dir, cache_dir
        self._grader = get_grader(recipe.grader)
        self._pools: dict[str, Table] = {}
        self._answered: dict[tuple[object, ...], Table] = {}
        self._backends: dict[str, CachingBackend] = {}

    def backend(self, model: str) -> CachingBackend:
        if model not in self._backends:
            self._backends[model] = self._open(model)
        return self._backends[model]

    def keep_only(self, models: Sequence[str]) -> None:
        """Free the backbones and traces of other models."""
        self._backends = {name: backend for name, backend in self._backends.items() if name in models}

    def pool(self, name: str) -> Table:
        if name not in self._pools:
            self._pools[name] = self._draw(name)
        return self._pools[name]

    def positions(self, name: str, seed: int) -> tuple[list[int], list[int]]:
        """The training and the test rows of a pool. A small pool is divided in the same proportion."""
        share = self.recipe.train_rows / (self.recipe.train_rows + self.recipe.test_rows)
        return split_pool(len(self.pool(name)), share, seed)

    def rows(self, name: str, model: str, positions: Sequence[int]) -> Table:
        """These rows of a pool, with `model`'s graded answers unless the set has its own."""
        if (key := (name, model, *positions)) not in self._answered:
            rows = self.pool(name).select(positions)
            if self.pool(name)[0].get("prediction") is None:
                traces = write_in_order(self.backend(model), rows, TASK, Decoding())
                rows = rows.with_rows({**row, "prediction": traces[index].text} for index, row in enumerate(rows))
            self._answered[key] = grade_rows(rows, self._grader)
        return self._answered[key]

    def _draw(self, name: str) -> Table:
        entry = self.recipe.sets.get(name, name)
        options = dict(entry) if isinstance(entry, Mapping) else {"data": entry}
        try:
            data, reading = options.pop("data"), ReadOptions(**{"limit": self.recipe.limit, **options})
        except (KeyError, TypeError) as error:
            raise InputError(f"The set '{name}' takes `data` and the fields of ReadOptions: {error}") from error
        table = read_table(locate_set(data, self.data_dir), reading)
        table.require("question")
        if not all(row.get("answers") or row.get("correct") is not None for row in table):
            table.require("answers", hint="A benchmark needs gold `answers`, or `prediction` with `correct`.")
        pool = table.select(draw_pool(table, self.recipe.train_rows + self.recipe.test_rows))
        if len(pool) < 10:
            raise InputError(f"{table.source} has {len(pool)} distinct questions, and a benchmark needs 10.")
        if any(row.get("prediction") is not None or row.get("correct") is not None for row in pool):
            pool.require("prediction", hint="Give a prediction in every row of a benchmark's set, or in none.")
        return pool

    def _open(self, name: str) -> CachingBackend:
        options, prompt = self.recipe.model_options, self.recipe.prompt_config
        try:  # Fetching the config also puts the commit in the Hub's cache.
            wanted = {key: options[key] for key in ("revision", "token", "trust_remote_code") if key in options}
            config = AutoConfig.from_pretrained(name, **wanted)
        except (OSError, ValueError) as error:
            raise unknown_model(name, error) from error
        public = {key: value for key, value in options.items() if key != "token"}
        dtype = "auto" if torch.accelerator.is_available() else "float32"
        revision = cached_commit(name, **public) or local_files(name)
        identity = [_CACHE_VERSION, name, {"dtype": dtype, **public}, revision, asdict(prompt)]

        def load() -> CalibratedCausalLM:
            return cast(CalibratedCausalLM, open_model(name, {**options, "prompt": prompt}).model)

        return CachingBackend(load, config, self.cache_dir / "rows", identity)
