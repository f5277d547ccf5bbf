"""Each data set's pool of questions, with each model's graded answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rapcal_hf.backends.backend import Decoding, write_in_order
from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.benchmark.cached_models import cached_backend
from rapcal_hf.benchmark.pools import draw_pool, locate_set, split_pool
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.data import ReadOptions, Table, read_table
from rapcal_hf.data.sample import SOURCE_ROWS, mixed_sample
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader

# The name of the set that `rapcal calibrate` learns from.
BUNDLED = "bundled"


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
            self._backends[model] = cached_backend(
                model, self.recipe.prompt_config, self.cache_dir, self.recipe.model_options
            )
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

    def source_rows(self, name: str, model: str, seed: int) -> Table:
        """The rows that methods are fitted on: a pool's training rows, or all of `BUNDLED`, as in `calibrate`."""
        return self.rows(
            name, model, range(len(self.pool(name))) if name == BUNDLED else self.positions(name, seed)[0]
        )

    def rows(self, name: str, model: str, positions: Sequence[int]) -> Table:
        """Those of these rows of a pool that get a label, with `model`'s answers unless the set has its own."""
        graded = self._graded(name, model, positions)
        return graded.select(index for index, row in enumerate(graded) if row.get("correct") is not None)

    def labelled(self, name: str, model: str, positions: Sequence[int]) -> list[int]:
        """The positions of those `rows`."""
        pairs = zip(positions, self._graded(name, model, positions), strict=True)
        return [position for position, row in pairs if row.get("correct") is not None]

    def _graded(self, name: str, model: str, positions: Sequence[int]) -> Table:
        if (key := (name, model, *positions)) not in self._answered:
            rows = self.pool(name).select(positions)
            if self.pool(name)[0].get("prediction") is None:
                traces = write_in_order(self.backend(model), rows, TASK, Decoding())
                rows = rows.with_rows({**row, "prediction": traces[index].text} for index, row in enumerate(rows))
            self._answered[key] = TASK.graded(rows, self._grader)  # It counts aloud the rows that it cannot label.
        return self._answered[key]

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
        return pool
