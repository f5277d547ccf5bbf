"""The base class of the methods that a benchmark compares."""

import logging
from abc import ABC
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.baselines.fingerprints import fingerprint
from rapcal_hf.core.checks import Floats
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.scorer import as_plain, probabilities
from rapcal_hf.data import Data, Row, Table, read_table
from rapcal_hf.data.splits import split_by_question
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.scoring.function import FunctionScorer
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.training import labels
from rapcal_hf.training.labels import without_labels

logger = logging.getLogger(__name__)
# With None or NaN where a reply could not be used.
Confidences: TypeAlias = np.ndarray | Sequence[float | None]
_Step: TypeAlias = Callable[["Method", Table, CachingBackend], Any]


class Method(BaseEstimator, ABC):
    """A confidence estimation method. Its settings are its constructor's arguments, as in scikit-learn.

    Rows need `question` and `prediction`, and `model` is the `CalibratedCausalLM` that gave the predictions.
    A fitted method is also a `Scorer`, for the answers of the model that it was last fitted on or adapted to.

    A subclass overrides `score`, and `fit` or `adapt` if it learns. It need not call `super()`. Each gets a `Table`,
    which has labels only in `fit`, and the model as a `CachingBackend`.

    Attributes:
        failures_: How many rows of the last `score` gave no usable reply. They get the source's accuracy.

    >>> from rapcal_hf.baselines import Platt
    >>> Platt(ace=True).get_params()
    {'ace': True, 'extrapolate': False, 'seed': 0}
    >>> Platt().fit(source_rows, model).adapt(target_rows, model).score(test_rows, model)  # doctest: +SKIP
    """

    atc_threshold: float | None = None

    def __init_subclass__(cls, **kwargs: object) -> None:
        """Run an override, also a mixin's, within the same checks as the step that it replaces."""
        super().__init_subclass__(**kwargs)
        for name, run in {"fit": cls._run_fit, "adapt": cls._run_adapt, "score": cls._run_score}.items():
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if owner is cls or not issubclass(owner, Method):
                setattr(cls, name, partialmethod(run, getattr(cls, name)))

    def fit(self, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Self:
        """Learn from source rows, which need `correct` or gold `answers`."""
        return self._run_fit(type(self)._fit, rows, model)

    def adapt(self, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Self:
        """Learn from target rows, without their labels. Most methods have nothing to learn here."""
        return self._run_adapt(type(self)._adapt, rows, model)

    def score(self, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Floats:
        """The confidence of each row, from 0 to 1. An override gives None for a row that it cannot score."""
        return self._run_score(type(self)._score, rows, model)

    def score_rows(self, rows: Table, advance: Advance = silent) -> list[Row]:
        """Copies of the rows with their `confidence`."""
        return FunctionScorer(lambda part: self.score(part, self.target_)).score_rows(rows, advance)

    def check(self, rows: Table, *, answered: bool = True) -> None:
        """Raise `InputError` unless it is fitted and the rows have questions."""
        self._require_fitted()
        rows.require("question")

    def digest(self) -> str:
        """A cache key unique to this object, since a fingerprint does not cover the weights of its models."""
        return f"{id(self)} {fingerprint(self).digest}"

    def _run_fit(self, step: _Step, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Self:
        table = with_labels(_answered(rows), TASK)
        table.require("correct", hint="Give `correct` or gold `answers` in every source row.")
        self.source_accuracy_ = float(labels.labels_of(table).mean())
        self.source_ = self.target_ = _backend(model)
        step(self, table.with_rows(map(dict, table)), self.source_)  # Copies, since other methods get these rows too.
        return self

    def _run_adapt(self, step: _Step, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Self:
        self._require_fitted()
        self.target_ = _backend(model)
        step(self, without_labels(_answered(rows)), self.target_)
        return self

    def _run_score(self, step: _Step, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Floats:
        self._require_fitted()
        table, name, self.failures_ = without_labels(_answered(rows)), type(self).__name__, 0
        found = list(map(as_plain, FunctionScorer(lambda own: step(self, own, _backend(model))).call(table)))
        failed = {index for index, value in enumerate(found) if value is None or value != value}
        filled = probabilities([self.source_accuracy_ if i in failed else v for i, v in enumerate(found)], table, name)
        self.failures_ += len(failed)  # On top of those of `super().score`.
        if failed:
            message = "%s got no usable reply for %d of %d rows. They have the source's accuracy."
            logger.warning(message, name, len(failed), len(found))
        return np.array(filled)

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        """By default there is nothing to learn."""

    def _adapt(self, rows: Table, backend: CachingBackend) -> None:
        """By default there is nothing to learn."""

    def _score(self, rows: Table, backend: CachingBackend) -> Confidences:
        raise NotImplementedError(f"{type(self).__name__} must define `score(self, rows, backend)`.")

    def _require_fitted(self) -> None:
        if not hasattr(self, "source_"):
            raise InputError(f"Call `fit` on this {type(self).__name__} first.")

    def _validation_brier(self, found: Confidences, rows: Table) -> float:
        filled = np.nan_to_num(np.array(found, dtype=float), nan=self.source_accuracy_)
        return float(np.square(filled - labels.labels_of(rows)).mean())


def training_and_validation(rows: Table, seed: int) -> tuple[Table, Table]:
    """The split that `rapcal fit` makes, so that every method tunes on as many rows."""
    training, validation = split_by_question(rows, 0.2, seed)
    return rows.select(training), rows.select(validation)


def _answered(rows: Data) -> Table:
    table = read_table(rows)
    table.require("question")
    table.require("prediction", hint="Run `rapcal answer` first.")
    return table


def _backend(model: CalibratedCausalLM | CachingBackend) -> CachingBackend:
    if isinstance(model, CachingBackend):
        return model
    return CachingBackend(lambda: model, model.backbone.config, identity=[model.backbone_digest(), model.prompt.key()])
