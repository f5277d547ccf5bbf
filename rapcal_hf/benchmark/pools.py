"""The pool of questions that a benchmark draws from a dataset, its splits, and each model's graded answers."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rapcal_hf.backends.backend import Decoding, write_in_order
from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.benchmark.models import cached_backend
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.data import ReadOptions, Row, Table, read_table
from rapcal_hf.data.columns import recognised_names
from rapcal_hf.data.labels import LABEL_COLUMNS
from rapcal_hf.data.paths import canonical
from rapcal_hf.data.sample import SAMPLE_NAMES, SOURCE_ROWS, mixed_sample, sample_path
from rapcal_hf.data.table import without_columns
from rapcal_hf.data.values import COLUMNS
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader

# The name of the mix of bundled data that `rapcal calibrate` trains on.
BUNDLED = "bundled"


def locate_set(name: str, data_dir: Path) -> str | Path:
    """A file under `data_dir`, or else a bundled sample, or else the name itself, such as a Hub id."""
    if (data_dir / name).is_file():
        return data_dir / name
    return sample_path(name) if name in SAMPLE_NAMES else name


def draw_pool(rows: Iterable[Row], size: int) -> list[int]:
    """The positions of `size` distinct questions, chosen by hash so that a smaller pool is a prefix of a larger one.

    The same question about another `context` counts as a different one.

    >>> sorted(draw_pool([{"question": "Why?"}, {"question": " why? "}, {"question": "How?"}], 5))
    [0, 2]
    """
    first_of: dict[tuple[bytes, str], int] = {}
    for position, row in enumerate(rows):
        text = row.get("question") or json.dumps(row["messages"], sort_keys=True)
        digest = hashlib.sha256(" ".join(text.casefold().split()).encode()).digest()
        first_of.setdefault((digest, str(row.get("context") or "")), position)
    return [first_of[key] for key in sorted(first_of)[:size]]


def split_pool(size: int, train_share: float, seed: int) -> tuple[list[int], list[int]]:
    """The training and the test positions of one seed. A pool is in hash order, which serves as seed 0's.

    >>> split_pool(5, 0.6, seed=0)
    ([0, 1, 2], [3, 4])
    """
    order = np.random.default_rng(seed).permutation(size) if seed else np.arange(size)
    cut = round(size * train_share)
    return order[:cut].tolist(), order[cut:].tolist()


class AnsweredPools:
    """The pools of a recipe. A row is answered only when it is first needed."""

    def __init__(self, recipe: Recipe, data_dir: Path, cache_dir: Path) -> None:
        self.recipe, self.data_dir, self.cache_dir = recipe, data_dir, cache_dir
        self._grader = get_grader(recipe.grader)
        self._pools: dict[str, Table] = {}
        self._graded: dict[tuple[object, ...], Table] = {}
        self._backends: dict[str, CachingBackend] = {}

    def backend(self, model: str) -> CachingBackend:
        if model not in self._backends:
            recipe = self.recipe
            self._backends[model] = cached_backend(model, recipe.prompt, self.cache_dir, recipe.model_options)
        return self._backends[model]

    def keep_only(self, models: Sequence[str]) -> None:
        """Free the backbones and traces of other models."""
        self._backends = {name: backend for name, backend in self._backends.items() if name in models}

    def pool(self, name: str) -> Table:
        if name not in self._pools:
            self._pools[name] = self._draw(name)
        return self._pools[name]

    def split(self, name: str, seed: int) -> tuple[list[int], list[int]]:
        """The positions of a pool's training and test rows. A small pool is split in the same proportion."""
        share = self.recipe.train_rows / (self.recipe.train_rows + self.recipe.test_rows)
        return split_pool(len(self.pool(name)), share, seed)

    def source_rows(self, source: str, model: str, seed: int) -> Table:
        """The rows that methods are fitted on: each pool's training rows, or all of `BUNDLED`, as in `calibrate`."""
        return Table.concat(
            self.labelled_rows(name, model, None if name == BUNDLED else self.split(name, seed)[0])[0]
            for name in self.recipe.parts_of(source)
        )

    def labelled_rows(self, name: str, model: str, positions: Sequence[int] | None = None) -> tuple[Table, list[int]]:
        """A pool's rows that can be graded, and their positions. `model` answers, unless the dataset has answers."""
        pool = self.pool(name)
        positions = range(len(pool)) if positions is None else positions
        if (key := (name, model, *positions)) not in self._graded:
            rows = pool.select(positions)
            if pool[0].get("prediction") is None:
                traces = write_in_order(self.backend(model), rows, TASK, Decoding())
                rows = rows.with_rows({**row, "prediction": traces[index].text} for index, row in enumerate(rows))
            self._graded[key] = TASK.graded(rows, self._grader)  # Logs how many rows it cannot label.
        kept = [index for index, row in enumerate(self._graded[key]) if row.get("correct") is not None]
        return self._graded[key].select(kept), [positions[index] for index in kept]

    def _draw(self, name: str) -> Table:
        entry = self.recipe.sets.get(name, name)
        if entry == BUNDLED:
            return mixed_sample(TASK.sources, self.recipe.limit or SOURCE_ROWS)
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
        return _without_label_copies(pool, reading.columns)


def _without_label_copies(rows: Table, renames: Mapping[str, str]) -> Table:
    """Reading keeps the columns that the labels came from, such as `correct_answer`, and no method may see those."""
    names = recognised_names({ours: theirs for ours, theirs in renames.items() if ours in LABEL_COLUMNS})
    hidden = {*names, *(f"{name}_original" for name in LABEL_COLUMNS)} - COLUMNS.keys()
    copies = {column for column in rows.columns if canonical(column) in hidden}
    return rows.with_rows(without_columns(row, copies) for row in rows)
