"""Running every method on every shift and seed, one stored cell at a time."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from rapcal_hf import __version__
from rapcal_hf.baselines import Method, RAPCal
from rapcal_hf.baselines.caching import SHOWN_COLUMNS, CachingBackend
from rapcal_hf.benchmark.answered_pools import AnsweredPools
from rapcal_hf.benchmark.methods import Recalibrated, UsesTargetLabels
from rapcal_hf.benchmark.recipe import MethodSpec, Recipe
from rapcal_hf.benchmark.results import Record, stored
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
    positions: list[int]
    pool_size: int
    correct: np.ndarray
    confidence: list[float] | None = None
    failures: int = 0
    # Why there are no confidences, such as too few wrong answers for the method to be fitted.
    refusal: str | None = None


def run_cells(pools: AnsweredPools, folder: Path) -> list[Cell]:
    """Run what `folder` does not hold yet."""
    recipe = pools.recipe
    cases = list(_cases(recipe))
    # A bad file or an unknown model should stop the run now, not hours into it.
    for case in cases:
        _case_key(case, pools)
    cells, fitted = [], _Fitted(pools)
    with tqdm(total=len(cases) * len(recipe.specs), desc="Benchmark", unit="cell") as bar:
        for case in cases:
            pools.keep_only([case.source_model, case.model])
            positions = pools.positions(case.target, case.seed)[1]
            test, key = pools.rows(case.target, case.model, positions), _case_key(case, pools)
            for spec in recipe.specs:
                found = _outcome(folder, [key, spec.method, spec.settings], case, spec, fitted, test)
                cells.append(Cell(case, spec, positions, len(pools.pool(case.target)), labels_of(test), **found))
                bar.update()
    return cells


def _outcome(folder: Path, key: object, case: Case, spec: MethodSpec, fitted: "_Fitted", test: Table) -> Record:
    """One method that cannot be fitted here is reported, and does not stop the others."""
    backend = fitted.pools.backend(case.model)
    try:
        return stored(folder, key, lambda: [_score(fitted.method(case, spec), test, backend)])[0]
    except InputError as error:
        logger.warning("%s could not run from %s to %s: %s", spec.name, case.source, case.target, error)
        return {"refusal": str(error)}


def _cases(recipe: Recipe) -> Iterator[Case]:
    """Targets vary fastest, so that a method fitted on a source serves them all."""
    for models in recipe.model_pairs():
        for source in recipe.sources:
            for seed in recipe.seeds:
                yield from (Case(*models, source, target, seed) for own, target in recipe.shifts() if own == source)


def _case_key(case: Case, pools: AnsweredPools) -> str:
    recipe = pools.recipe
    columns = (*SHOWN_COLUMNS, "group", "answers", "correct")
    sets = [pools.pool(name) for name in (*recipe.parts_of(case.source), case.target)]
    content = [[[row.get(column) for column in columns] for row in pool] for pool in sets]
    models = [pools.backend(name).digest() for name in (case.source_model, case.model)]
    return digest_of([__version__, asdict(case), models, content, recipe.train_rows, recipe.test_rows, recipe.grader])


def _score(method: Method, test: Table, backend: CachingBackend) -> Record:
    return {"confidence": method.score(without_labels(test), backend).tolist(), "failures": method.failures_}


class _Fitted:
    """Trains methods, and remembers the stages that the next cells share."""

    def __init__(self, pools: AnsweredPools) -> None:
        self.pools = pools
        self._source: tuple[object, ...] = ()
        self._on_source: dict[str, Method] = {}
        self._default_adapted: dict[Case, Method] = {}

    def method(self, case: Case, spec: MethodSpec) -> Method:
        pools, method = self.pools, spec.build(case.seed)
        backend = pools.backend(case.model)
        training = pools.rows(case.target, case.model, pools.positions(case.target, case.seed)[0])
        if isinstance(method, Recalibrated) or (spec.method == "rapcal" and not spec.settings):
            # The default adapted head is also where every number of labels starts from.
            if case not in self._default_adapted:
                start = self._fit(case, RAPCal(seed=case.seed))
                self._default_adapted = {case: start.adapt(without_labels(training), backend)}
            method.__dict__.update(vars(self._default_adapted[case]))
        else:
            method = self._fit(case, method).adapt(without_labels(training), backend)
        if isinstance(method, UsesTargetLabels):
            method.learn(training, backend)
        return method

    def _fit(self, case: Case, method: Method) -> Method:
        pools, source = self.pools, (case.source_model, case.source, case.seed)
        if source != self._source:
            self._source, self._on_source = source, {}
        key = digest_of([type(method).__name__, method.get_params()])
        if key not in self._on_source:
            names = pools.recipe.parts_of(case.source)
            parts = [pools.source_rows(name, case.source_model, case.seed) for name in names]
            self._on_source[key] = method.fit(Table.concat(parts), pools.backend(case.source_model))
        return copy.copy(self._on_source[key])
