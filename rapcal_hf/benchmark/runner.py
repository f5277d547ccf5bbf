"""Running every method on every shift and seed, one stored cell at a time."""

import copy
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from rapcal_hf.baselines import Method, RAPCal
from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.baselines.fingerprints import fingerprint, values_digest
from rapcal_hf.benchmark.answered_pools import AnsweredPools
from rapcal_hf.benchmark.methods import Recalibrated, UsesTargetLabels
from rapcal_hf.benchmark.model_files import content_of
from rapcal_hf.benchmark.parts import Parts
from rapcal_hf.benchmark.recipe import MethodSpec, Recipe
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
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


def run_cells(pools: AnsweredPools, out: Path) -> list[Cell]:
    """Run what `out` does not hold yet for these methods, rows and models."""
    recipe = pools.recipe
    cases = list(_cases(recipe))
    # A bad file or an unknown model should stop the run now, not hours into it.
    for case in cases:
        for name in (*recipe.parts_of(case.source), case.target):
            pools.pool(name)
        for model in (case.source_model, case.model):
            pools.backend(model)
    cells, fitted = [], _Fitted(pools)
    with ExitStack() as stack:
        parts = {spec.name: stack.enter_context(Parts(out, spec.build(0), TASK)) for spec in recipe.specs}
        bar = stack.enter_context(tqdm(total=len(cases) * len(recipe.specs), desc="Benchmark", unit="cell"))
        for case in cases:
            pools.keep_only([case.source_model, case.model])
            asked = case.target, case.model, pools.positions(case.target, case.seed)[1]
            test, positions = pools.rows(*asked), pools.labelled(*asked)
            key = _case_key(case, pools, test)
            for spec in recipe.specs:
                found = _outcome(parts[spec.name], key, case, spec, fitted, test)
                cells.append(Cell(case, spec, positions, len(pools.pool(case.target)), labels_of(test), **found))
                bar.update()
    return cells


def _outcome(parts: Parts, key: str, case: Case, spec: MethodSpec, fitted: "_Fitted", test: Table) -> Record:
    """One method that cannot be fitted here is reported, and does not stop the others."""
    backend = fitted.pools.backend(case.model)
    try:
        inputs = [key, _named_models(spec.build(case.seed))]
        return parts.get(inputs, lambda: [_score(fitted.method(case, spec), test, backend)])[0]
    except InputError as error:
        logger.warning("%s could not run from %s to %s: %s", spec.name, case.source, case.target, error)
        return {"refusal": str(error)}


def _cases(recipe: Recipe) -> Iterator[Case]:
    """Targets vary fastest, so that a method fitted on a source serves them all."""
    for models in recipe.model_pairs():
        for source in recipe.sources:
            for seed in recipe.seeds:
                yield from (Case(*models, source, target, seed) for own, target in recipe.shifts() if own == source)


def _case_key(case: Case, pools: AnsweredPools, test: Table) -> str:
    """Of the rows as methods get them, so that it follows the data, the answers and the grader alike."""
    tables = _source_rows(case, pools), _training_rows(case, pools), test
    models = [pools.backend(name).digest() for name in (case.source_model, case.model)]
    return values_digest([case.seed, models, [table.rows for table in tables]])


def _named_models(method: Method) -> list[str | None]:
    """What stands behind the settings that name a model or a file, such as Apricot's encoder."""
    settings = method.get_params(deep=False).values()
    return [content_of(os.fspath(value)) for value in settings if isinstance(value, str | os.PathLike)]


def _source_rows(case: Case, pools: AnsweredPools) -> Table:
    names = pools.recipe.parts_of(case.source)
    return Table.concat(pools.source_rows(name, case.source_model, case.seed) for name in names)


def _training_rows(case: Case, pools: AnsweredPools) -> Table:
    return pools.rows(case.target, case.model, pools.positions(case.target, case.seed)[0])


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
        training, start = _training_rows(case, pools), RAPCal(seed=case.seed)
        if type(method) in (RAPCal, Recalibrated) and vars(start).items() <= vars(method).items():
            # The default adapted head is also where every number of labels starts from.
            if case not in self._default_adapted:
                self._default_adapted = {case: self._fit(case, start).adapt(without_labels(training), backend)}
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
        key = fingerprint(method).digest
        if key not in self._on_source:
            self._on_source[key] = method.fit(_source_rows(case, pools), pools.backend(case.source_model))
        return copy.copy(self._on_source[key])
