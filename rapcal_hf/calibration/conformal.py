"""Sets of options that contain the correct one at a stated rate: split conformal prediction, through MAPIE."""

import math
import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
from mapie.classification import SplitConformalClassifier
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from rapcal_hf.core.checks import Floats, check_fraction
from rapcal_hf.errors import InputError

Probabilities = Sequence[Sequence[float]]


def conformal_sets(
    probabilities: Probabilities, labelled: Probabilities, truth: Sequence[int], coverage: float = 0.9
) -> list[list[int]]:
    """Return, for each row, the positions of its plausible options, the likeliest first.

    A set has the options whose probability reaches a threshold that the labelled rows give (Sadinle et al. 2019), and
    always the likeliest. Rows may differ in their number of options.

    Args:
        probabilities: For each row, the probabilities of its options.
        labelled: The same for labelled rows from the same distribution, which the scorer was not fitted on.
        truth: The position of each labelled row's correct option.
        coverage: The fraction of sets that contain the correct option, on average over the draw of the labelled rows.

    >>> labelled = [[0.7, 0.2, 0.1]] * 20
    >>> conformal_sets([[0.05, 0.9, 0.05], [0.4, 0.6]], labelled, [0] * 15 + [1] * 5)
    [[1], [1, 0]]
    """
    check_fraction(coverage, "coverage", ends=False)
    if len(labelled) < (fewest := math.floor(1 / min(coverage, 1 - coverage) + 1e-9) + 1):
        raise InputError(
            f"A coverage of {coverage:g} needs at least {fewest:,} labelled rows, found {len(labelled):,}. Label "
            "more rows."
        )
    if len(truth) != len(labelled) or not all(0 <= at < len(row) for at, row in zip(truth, labelled, strict=True)):
        raise InputError("Expected `truth` to give the position of one option for each labelled row.")
    if not len(probabilities):
        return []
    width = max(map(len, [*probabilities, *labelled]))
    predictor = SplitConformalClassifier(_GivenProbabilities().fit(np.eye(width)), confidence_level=coverage)
    with warnings.catch_warnings():
        # One threshold serves all options, so it does no harm that some are never correct.
        warnings.filterwarnings("ignore", ".*(less labels|number of unique classes)")
        predictor.conformalize(_padded(labelled, width), np.asarray(truth))
    _, kept = predictor.predict_set(_padded(probabilities, width))
    ranked = (np.argsort(np.negative(row), kind="stable").tolist() for row in probabilities)
    return [[top, *(at for at in rest if keep[at, 0])] for (top, *rest), keep in zip(ranked, kept, strict=True)]


def _padded(rows: Probabilities, width: int) -> Floats:
    table = np.array([[*row, *[0.0] * (width - len(row))] for row in rows], dtype=float)
    totals = table.sum(axis=1, keepdims=True)
    if len(bad := np.flatnonzero(~(np.abs(totals[:, 0] - 1) < 0.01) | (table < 0).any(axis=1))):
        raise InputError(f"Expected probabilities that add up to 1, found {list(rows[bad[0]])} in row {bad[0] + 1}.")
    return table / totals


class _GivenProbabilities(ClassifierMixin, BaseEstimator):
    """An identity classifier, since MAPIE takes an estimator and not probabilities."""

    def fit(self, X: Floats, y: None = None) -> Self:
        self.n_features_in_, self.classes_ = X.shape[1], np.arange(X.shape[1])
        return self

    def predict_proba(self, X: Floats) -> Floats:
        return X

    def predict(self, X: Floats) -> NDArray[np.intp]:
        return X.argmax(axis=1)
