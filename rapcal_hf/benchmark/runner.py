"""Run every method on every shift and seed, storing each result as it is finished."""

import copy
import logging
import os
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from rapcal_hf.baselines import Method, RAPCal
from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.baselines.fingerprints import fingerprint, values_digest
from rapcal_hf.benchmark.methods import METHODS, Recalibrated, UsesTargetLabels
from rapcal_hf.benchmark.models import content_of
from rapcal_hf.benchmark.parts import Parts
from rapcal_hf.benchmark.pools import AnsweredPools
from rapcal_hf.benchmark.recipe import MethodSpec
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.imports import described
from rapcal_hf.training.labels import labels_of, without_labels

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
    """One method's confidences for a case's test rows, which lie at `positions` of a pool of `pool_size`."""

    case: Case
    spec: MethodSpec
    positions: list[int]
    pool_size: int
    correct: np.ndarray
    confidence: list[float] | None = None
    failures: int = 0
    # Why there are no confidences, e.g. too few wrong answers to fit the method on.
    error: str | None = None


def run_cells(pools: AnsweredPools, out: Path) -> list[Cell]:
    """Compute the cells that `out` does not hold yet for these methods, rows and models."""
    recipe = pools.recipe
    # Targets vary fastest, so that a method fitted on a source serves them all.
    cases = [
        Case(models.source, models.target, source, target, seed)
        for models, source, seed, target in product(recipe.models, recipe.sources, recipe.seeds, recipe.targets)
        if (source, target) in recipe.shifts()
    ]
    # A bad file or an unknown model should stop the run now, not hours into it.
    for case in cases:
        for name in (*recipe.parts_of(case.source), case.target):
            pools.pool(name)
        for model in (case.source_model, case.model):
            pools.backend(model)
    cells, runner = [], _Runner(pools)
    with ExitStack() as stack:
        parts = {spec.name: stack.enter_context(Parts(out, spec.build(0), TASK)) for spec in recipe.specs}
        bar = stack.enter_context(tqdm(total=len(cases) * len(recipe.specs), desc="Benchmark", unit="cell"))
        for case in cases:
            runner.start(case)
            for spec in recipe.specs:
                cells.append(runner.cell(spec, parts[spec.name]))
                bar.update()
    return cells


class _Runner:
    """Runs the methods of one case after another, and reuses the training that they share."""

    def __init__(self, pools: AnsweredPools) -> None:
        self._pools = pools
        self._fitted: dict[tuple[str, str, int], dict[str, Method]] = {}

    def start(self, case: Case) -> None:
        """Get a case's rows and models, and free those of earlier cases."""
        pools, self._case = self._pools, case
        pools.keep_only([case.source_model, case.model])
        self._source_backend, self._backend = pools.backend(case.source_model), pools.backend(case.model)
        training, test = pools.split(case.target, case.seed)
        self._test, self._positions = pools.labelled_rows(case.target, case.model, test)
        self._source = pools.source_rows(case.source, case.source_model, case.seed)
        self._training, _ = pools.labelled_rows(case.target, case.model, training)
        # Keyed by the rows as methods get them, so that a change of data, answers or grader changes the key.
        rows = [table.rows for table in (self._source, self._training, self._test)]
        self._key = values_digest([case.seed, [self._source_backend.digest(), self._backend.digest()], rows])
        self._source_key = case.source_model, case.source, case.seed
        self._fitted = {self._source_key: self._fitted.get(self._source_key, {})}
        self._default_adapted: Method | None = None

    def cell(self, spec: MethodSpec, parts: Parts) -> Cell:
        """A method that cannot be fitted here, or a user's that raises, is reported, and does not stop the others."""
        case, method = self._case, spec.build(self._case.seed)
        try:
            inputs = [self._key, _named_models(method)]
            (found,) = parts.get(inputs, lambda: [_score(self._trained(method), self._test, self._backend)])
        except (Exception, SystemExit) as error:
            is_bug = not isinstance(error, InputError)
            if is_bug and spec.method in list(METHODS):
                raise
            found = {"error": (why := described(error) if is_bug else str(error))}
            logger.warning(
                "%s could not run from %s to %s: %s", spec.name, case.source, case.target, why, exc_info=is_bug
            )
        return Cell(case, spec, self._positions, len(self._pools.pool(case.target)), labels_of(self._test), **found)

    def _trained(self, method: Method) -> Method:
        default = RAPCal(seed=self._case.seed)
        if type(method) in (RAPCal, Recalibrated) and vars(default).items() <= vars(method).items():
            # `recalibrated` starts from the default adapted head, for every number of labels.
            self._default_adapted = self._default_adapted or self._adapted(default)
            method.__dict__.update(vars(self._default_adapted))
        else:
            method = self._adapted(method)
        if isinstance(method, UsesTargetLabels):
            method.learn(self._training, self._backend)
        return method

    def _adapted(self, method: Method) -> Method:
        fitted, (key, has_user_code) = self._fitted[self._source_key], fingerprint(method)
        # A user's `adapt` may change in place what `fit` made, so each target gets a fit of its own.
        if key not in fitted or has_user_code:
            fitted[key] = method.fit(self._source, self._source_backend)
        return copy.copy(fitted[key]).adapt(without_labels(self._training), self._backend)


def _named_models(method: Method) -> list[str | None]:
    """The content of each model or file that a setting names, such as Apricot's encoder."""
    settings = method.get_params(deep=False).values()
    return [content_of(os.fspath(value)) for value in settings if isinstance(value, str | os.PathLike)]


def _score(method: Method, test: Table, backend: CachingBackend) -> Record:
    return {"confidence": method.score(without_labels(test), backend).tolist(), "failures": method.failures_}
