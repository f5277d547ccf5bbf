"""The base class of the methods that a benchmark compares."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.baselines.fingerprints import fingerprint
from rapcal_hf.core.checks import Floats
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.scorer import probabilities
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


class Method(BaseEstimator, ABC):
    """A confidence estimation method. Its settings are its constructor's arguments, as in scikit-learn.

    Rows need `question` and `prediction`, and `model` is the `CalibratedCausalLM` that gave the predictions.
    `adapt` and `score` drop `correct` and `answers` before a subclass sees the rows. A fitted method is also a
    `Scorer`, for the answers of the model that it was last fitted on or adapted to.

    Attributes:
        failures_: How many rows of the last `score` gave no usable reply. They get the source's accuracy.

    >>> from rapcal_hf.baselines import Platt
    >>> Platt(ace=True).get_params()
    {'ace': True, 'extrapolate': False, 'seed': 0}
    >>> Platt().fit(source_rows, model).adapt(target_rows, model).score(test_rows, model)  # doctest: +SKIP
    """

    atc_threshold: float | None = None

    def fit(self, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Self:
        """Learn from source rows, which need `correct` or gold `answers`."""
        table = with_labels(_answered(rows), TASK)
        table.require("correct", hint="Give `correct` or gold `answers` in every source row.")
        self.source_accuracy_ = float(labels.labels_of(table).mean())
        self.source_ = self.target_ = _backend(model)
        self._fit(table, self.source_)
        return self

    def adapt(self, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Self:
        """Learn from target rows, without their labels. Most methods have nothing to learn here."""
        self._require_fitted()
        self.target_ = _backend(model)
        self._adapt(without_labels(_answered(rows)), self.target_)
        return self

    def score(self, rows: Data, model: CalibratedCausalLM | CachingBackend) -> Floats:
        """The confidence of each row."""
        self._require_fitted()
        table = without_labels(_answered(rows))
        found = np.array(self._score(table, _backend(model)), dtype=float)
        self.failures_ = int(np.isnan(found).sum())
        if self.failures_:
            message = "%s got no usable reply for %d of %d rows. They have the source's accuracy."
            logger.warning(message, type(self).__name__, self.failures_, len(found))
        return np.array(
            probabilities(list(np.nan_to_num(found, nan=self.source_accuracy_)), table, type(self).__name__)
        )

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

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        """By default there is nothing to learn."""

    def _adapt(self, rows: Table, backend: CachingBackend) -> None:
        """By default there is nothing to learn."""

    @abstractmethod
    def _score(self, rows: Table, backend: CachingBackend) -> Confidences:
        """The confidence of each row."""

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
    return model if isinstance(model, CachingBackend) else CachingBackend(lambda: model, model.backbone.config)
