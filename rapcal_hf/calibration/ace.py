"""The Adaptive Calibrator Ensemble (Zou, Deng and Zheng, ICCV 2023)."""

import logging
import math
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import clone

from rapcal_hf.calibration.base import Calibrator, Classes, Scores
from rapcal_hf.calibration.scaling import TemperatureScaling
from rapcal_hf.core.checks import Floats, check_count, check_fraction
from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)

_FEW_ROWS = 50


def hard_rows(is_correct: NDArray[np.bool_], ratio: float, seed: int) -> NDArray[np.intp]:
    """Return the rows of the hard set, which has `ratio` correct answers for each wrong one.

    The rarer outcome is kept whole, and the other is drawn with replacement.
    """
    correct, wrong = np.flatnonzero(is_correct), np.flatnonzero(~is_correct)
    rng = np.random.default_rng(seed)
    slack = 1e-9  # So that 0.29 x 100 counts as 29.
    if len(correct) <= len(wrong):
        return np.concatenate([correct, rng.choice(wrong, math.floor(len(correct) / ratio + slack))])
    n_drawn = math.floor(ratio * len(wrong) + slack)
    if not n_drawn:
        raise InputError(
            f"ACE needs at least {math.ceil(1 / ratio - slack)} wrong answers to build its hard set, found "
            f"{len(wrong)}. Label more rows, or use the calibrator without ACE."
        )
    return np.concatenate([rng.choice(correct, n_drawn), wrong])


class AdaptiveCalibratorEnsemble(Calibrator):
    """Mix a calibrator with a copy that was fitted on mostly wrong answers, by how hard the target looks.

    The output is alpha x original + (1 - alpha) x hard, where alpha is the mean confidence on the unlabelled
    target over the mean confidence on the calibration rows, and at most 1. Call `adapt` with target rows to fix
    alpha. Until then each `predict` takes it from the rows that it is given, so it needs the whole target at once.

    Args:
        calibrator: Any other calibrator. It is cloned, not modified.
        alpha: A fixed weight, in place of the adaptive one.
        extrapolate: Whether a target that looks easier gets a weight above 1, as in the paper. That can push
            wrong answers to a confidence of exactly 1. By default such a target gets the original calibrator.
        mix: Whether to mix "logits" or "probabilities". "auto" follows the authors' code: logits for
            temperature scaling, probabilities for the rest.
        hard_ratio: Correct answers for each wrong one in the hard set.
        random_state: The seed of the hard set.

    Attributes:
        original_: The calibrator fitted on the rows as they are.
        hard_: The one fitted on the hard set.
        source_confidence_: The mean uncalibrated confidence that `fit` saw.
        alpha_: The weight once it is fixed, else None.

    >>> from rapcal_hf.calibration import PlattScaling
    >>> ace = AdaptiveCalibratorEnsemble(PlattScaling()).fit([0.9] * 60 + [0.7] * 40, [1] * 70 + [0] * 30)
    >>> round(ace.adapt([0.41] * 100).alpha_, 2)  # The target is half as confident as the calibration rows.
    0.5
    """

    _kind = "ace"
    _fitted = ("original_", "hard_", "source_confidence_", "alpha_")
    alpha_: float | None

    def __init__(
        self,
        calibrator: Calibrator,
        *,
        alpha: float | None = None,
        extrapolate: bool = False,
        mix: Literal["auto", "logits", "probabilities"] = "auto",
        hard_ratio: float = 0.1,
        random_state: int = 333,
    ) -> None:
        self.calibrator = calibrator
        self.alpha = alpha
        self.extrapolate = extrapolate
        self.mix = mix
        self.hard_ratio = hard_ratio
        self.random_state = random_state

    def adapt(self, X: ArrayLike) -> Self:
        """Fix the weight from unlabelled target rows. Predictions then no longer depend on the batch."""
        scores = self._checked(X)
        if not len(scores):
            raise InputError("Expected target rows to adapt to, found none.")
        if self.alpha is None:
            self.alpha_ = self._adaptive_weight(scores)
        return self

    def _check_parameters(self) -> None:
        is_nested = isinstance(self.calibrator, AdaptiveCalibratorEnsemble)
        if is_nested or not isinstance(self.calibrator, Calibrator):
            raise InputError(f"Expected a plain calibrator such as PlattScaling(), found {self.calibrator!r}.")
        if self.mix not in ("auto", "logits", "probabilities"):
            raise InputError(f"Expected mix to be 'auto', 'logits' or 'probabilities', found {self.mix!r}.")
        if self.alpha is not None and not 0 <= self.alpha < np.inf:
            raise InputError(f"Expected alpha to be None or at least 0, found {self.alpha!r}.")
        check_fraction(self.hard_ratio, "hard_ratio", ends=False)
        check_count(self.random_state, "random_state", least=0)

    def _fit(self, scores: Scores, classes: Classes) -> None:
        self._check_parameters()
        if not scores.confidence.any():
            raise InputError("ACE divides by the mean confidence, but every confidence is 0. Check the scores.")
        hard = hard_rows(classes == scores.answer, self.hard_ratio, self.random_state)
        self.original_: Calibrator = clone(self.calibrator).fit(scores.values, classes)
        self.hard_: Calibrator = clone(self.calibrator).fit(scores.values[hard], classes[hard])
        self.source_confidence_ = float(scores.confidence.mean())
        self.alpha_ = self.alpha

    def _adaptive_weight(self, scores: Scores) -> float:
        if len(scores) < _FEW_ROWS:
            logger.warning(
                "ACE took its weight from only %d rows, so it is noisy. Call `adapt` with more target rows.",
                len(scores),
            )
        weight = float(scores.confidence.mean() / self.source_confidence_)
        return weight if self.extrapolate else min(weight, 1.0)

    def _probabilities(self, scores: Scores) -> Floats:
        original, hard = self.original_._probabilities(scores), self.hard_._probabilities(scores)
        if not len(scores):
            return original
        alpha = self._adaptive_weight(scores) if self.alpha_ is None else self.alpha_
        if self.mix == "logits" or (self.mix == "auto" and isinstance(self.original_, TemperatureScaling)):
            # Log-probabilities are the logits minus a constant per row, which the softmax drops.
            original, hard = np.log(np.maximum([original, hard], 1e-15))
            return softmax(alpha * original + (1 - alpha) * hard, axis=1)
        mixed = np.maximum(alpha * original + (1 - alpha) * hard, 0)
        return mixed / mixed.sum(axis=1, keepdims=True)
