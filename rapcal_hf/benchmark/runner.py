"""Running every method on every shift and seed, one stored cell at a time."""

import copy
import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from rapcal_hf import __version__
from rapcal_hf._atomic import atomic_file
from rapcal_hf.baselines import Method, RAPCal
from rapcal_hf.benchmark.bed import Bed
from rapcal_hf.benchmark.methods import Recalibrated, UsesTargetLabels
from rapcal_hf.benchmark.recipe import MethodSpec, Recipe
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import digest_of
from rapcal_hf.training.labels import labels_of
from rapcal_hf.training.rank_push import without_labels

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    """One shift under one seed. All methods score the same answers to the same test rows."""

    source_model: str
    model: str
    source: str
    target: str
    seed: int


@dataclass
class Cell:
    """One method's confidences in a case's test rows, which lie at `positions` of a pool of `pool_size`."""

    case: Case
    spec: MethodSpec
    positions: np.ndarray
    pool_size: int
    correct: np.ndarray
    confidence: list[float] | None = None
    failures: int = 0
    # Why there are no confidences, such as too few wrong answers for the method to be fitted.
    refusal: str | None = None


def run_cells(recipe: Recipe, bed: Bed, folder: Path) -> list[Cell]:
    """Run what `folder` does not hold yet."""
    cases = list(_cases(recipe))
    # A bad file or an unknown model should stop the run now, not hours into it.
    for case in cases:
        _case_key(case, bed)
    cells, fitted = [], _Fitted(bed)
    with tqdm(total=len(cases) * len(recipe.specs), desc="Benchmark", unit="cell") as bar:
        for case in cases:
            bed.keep_only([case.source_model, case.model])
            positions = bed.positions(case.target, case.seed)[1]
            test, key = bed.rows(case.target, case.model, positions), _case_key(case, bed)
            for spec in recipe.specs:
                path = folder / f"{digest_of([key, spec.method, spec.settings])[:32]}.json"
                found = _outcome(path, case, spec, fitted, test)
                cells.append(
                    Cell(case, spec, np.array(positions), len(bed.pool(case.target)), labels_of(test), **found)
                )
                bar.update()
    return cells


def _outcome(path: Path, case: Case, spec: MethodSpec, fitted: "_Fitted", test: Table) -> dict[str, Any]:
    """One method that cannot be fitted here is reported, and does not stop the others."""
    if not path.exists():
        try:
            found = _score(fitted.method(case, spec), test, fitted.bed.reader(case.model))
        except InputError as error:
            logger.warning("%s could not run from %s to %s: %s", spec.name, case.source, case.target, error)
            return {"refusal": str(error)}
        with atomic_file(path) as draft:
            draft.write_text(json.dumps(found))
    return json.loads(path.read_bytes())


def _cases(recipe: Recipe) -> Iterator[Case]:
    """Targets vary fastest, so that a method fitted on a source serves them all."""
    for models in recipe.model_pairs():
        for source in recipe.sources:
            for seed in recipe.seeds:
                yield from (Case(*models, source, target, seed) for own, target in recipe.shifts() if own == source)


def _case_key(case: Case, bed: Bed) -> str:
    recipe = bed.recipe
    columns = ("question", "context", "messages", "answers", "prediction", "correct")
    pools = [bed.pool(name) for name in (*recipe.parts_of(case.source), case.target)]
    content = [[[row.get(column) for column in columns] for row in pool] for pool in pools]
    models = [bed.reader(name).cache.identity for name in (case.source_model, case.model)]
    return digest_of([__version__, asdict(case), models, content, recipe.train_rows, recipe.test_rows, recipe.grader])


def _score(method: Method, test: Table, reader: Any) -> dict[str, Any]:
    return {"confidence": method.score(without_labels(test), reader).tolist(), "failures": method.failures_}


class _Fitted:
    """Trains methods, and remembers the stages that the next cells share."""

    def __init__(self, bed: Bed) -> None:
        self.bed = bed
        self._source: tuple[Any, ...] = ()
        self._on_source: dict[str, Method] = {}
        self._adapted: dict[Case, Method] = {}

    def method(self, case: Case, spec: MethodSpec) -> Method:
        bed, method = self.bed, spec.build(case.seed)
        reader = bed.reader(case.model)
        training = bed.rows(case.target, case.model, bed.positions(case.target, case.seed)[0])
        if isinstance(method, Recalibrated):
            # Every number of labels starts from the same adapted head.
            if case not in self._adapted:
                start = self._fit(case, RAPCal(seed=case.seed))
                self._adapted = {case: start.adapt(without_labels(training), reader)}
            method.__dict__.update(vars(self._adapted[case]))
        else:
            method = self._fit(case, method).adapt(without_labels(training), reader)
        if isinstance(method, UsesTargetLabels):
            method.learn(training, reader)
        return method

    def _fit(self, case: Case, method: Method) -> Method:
        bed, source = self.bed, (case.source_model, case.source, case.seed)
        if source != self._source:
            self._source, self._on_source = source, {}
        key = digest_of([type(method).__name__, method.get_params()])
        if key not in self._on_source:
            names = bed.recipe.parts_of(case.source)
            parts = [bed.rows(name, case.source_model, bed.positions(name, case.seed)[0]) for name in names]
            self._on_source[key] = method.fit(Table.concat(parts), bed.reader(case.source_model))
        return copy.copy(self._on_source[key])
