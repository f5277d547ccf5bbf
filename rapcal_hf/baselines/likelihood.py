"""The answer's likelihood, raw or with Platt scaling."""

import numpy as np

from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.baselines.protocol import Method, training_and_validation
from rapcal_hf.calibration import AdaptiveCalibratorEnsemble, PlattScaling
from rapcal_hf.data import Table
from rapcal_hf.readers.tokens import Readings
from rapcal_hf.training.labels import labels_of


def _likelihood(rows: Table, backend: CachingBackend, normalised: bool) -> np.ndarray:
    readings = Readings.of(backend.read(rows))
    return (readings.log_likelihood.double() / (readings.lengths.clamp(min=1) if normalised else 1)).exp().numpy()


class Likelihood(Method):
    """The joint probability of the answer's tokens, or their geometric mean.

    Args:
        normalised: Whether to use the geometric mean, which normalises for length.
    """

    def __init__(self, normalised: bool = False) -> None:
        self.normalised = normalised

    def _score(self, rows: Table, backend: CachingBackend) -> np.ndarray:
        return _likelihood(rows, backend, self.normalised)


class Platt(Method):
    """Platt scaling of the joint or the normalised likelihood, whichever does better on validation rows.

    Args:
        ace: Whether the scaler is ACE's ensemble, weighted by the target's mean likelihood.
        seed: The seed of the validation split.
        extrapolate: Whether ACE's weight may exceed 1, as in its paper.
    """

    def __init__(self, ace: bool = False, seed: int = 0, extrapolate: bool = False) -> None:
        self.ace, self.seed, self.extrapolate = ace, seed, extrapolate

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        training, validation = training_and_validation(rows, self.seed)

        def brier(normalised: bool) -> float:
            scaler = PlattScaling().fit(_likelihood(training, backend, normalised), labels_of(training))
            return self._validation_brier(scaler.predict(_likelihood(validation, backend, normalised)), validation)

        self.normalised_ = min((False, True), key=brier)
        plain = PlattScaling()
        scaler = AdaptiveCalibratorEnsemble(plain, extrapolate=self.extrapolate) if self.ace else plain
        self.scaler_ = scaler.fit(_likelihood(rows, backend, self.normalised_), labels_of(rows))

    def _adapt(self, rows: Table, backend: CachingBackend) -> None:
        if isinstance(self.scaler_, AdaptiveCalibratorEnsemble):
            self.scaler_.adapt(_likelihood(rows, backend, self.normalised_))

    def _score(self, rows: Table, backend: CachingBackend) -> np.ndarray:
        return self.scaler_.predict(_likelihood(rows, backend, self.normalised_))
