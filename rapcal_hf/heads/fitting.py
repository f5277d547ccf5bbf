"""Exact fits of a head's linear parts on fixed features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from rapcal_hf.calibration.logistic import fit_logistic
from rapcal_hf.heads.head import CalibrationHead, Features, blocks
from rapcal_hf.readers.pretrained import NO_CONTEXT

_INDICATOR_SPREAD = 0.25
# Added to the logit of a reply without context, by a head that has learned only from replies with one.
_UNSUPPORTED = -5.0


@dataclass(frozen=True)
class Penalties:
    """L2 penalties, relative to the summed cross-entropy, for standardised features."""

    statistics: float
    states: float
    intercept: float = 0.1

    def prior_scale(self, head: CalibrationHead) -> torch.Tensor:
        config = head.config
        counts = torch.tensor([config.n_statistics, config.n_features - config.n_statistics, 1])
        weights = torch.tensor([self.statistics, self.states, self.intercept], dtype=torch.float32)
        return weights.rsqrt().repeat_interleave(counts).to(head.mean)


@dataclass
class LinearProblem:
    """A regularised logistic regression. The attributes are the arguments of `fit_logistic`."""

    design: Callable[[np.ndarray], np.ndarray]
    offset: np.ndarray
    tolerance: float = 1e-13

    def solve(self, targets: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(len(targets)) if rows is None else rows
        return fit_logistic(self.design, rows, targets, self.offset, self.tolerance)

    def logits(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        parts = np.array_split(rows, len(rows) // 4096 + 1)
        return self.offset[rows] + np.concatenate([self.design(part) @ weights for part in parts])

    def out_of_fold(self, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Each row's logit from a fit without its fold."""
        logits = self.offset.copy()
        for fold in np.unique(folds):
            if len(others := np.flatnonzero(folds != fold)):
                logits[folds == fold] = self.logits(self.solve(targets, others), np.flatnonzero(folds == fold))
        return logits


def standardise_on(head: CalibrationHead, features: Features) -> None:
    """Set the head's feature means and spreads from its training rows. They stay fixed, so a domain shift shows."""
    mean = sum(block.double().sum(0) for block in blocks(features)) / len(features)
    variance = sum((block.double() - mean).square().sum(0) for block in blocks(features)) / len(features)
    head.mean.copy_(torch.as_tensor(mean))
    spread = torch.as_tensor(variance).sqrt()
    # At unit variance, a rare indicator's weight would be almost unregularised, and overfit its few labels.
    is_indicator = torch.stack([((block == 0) | (block == 1)).all(0) for block in blocks(features)]).all(0)
    spread = torch.where(is_indicator & (spread > 0), spread.clamp(min=_INDICATOR_SPREAD), spread)
    # A feature that varies only by rounding error must not be scaled up to unit variance.
    head.spread.copy_(spread.masked_fill(spread < 1e-5 * head.mean.cpu().abs().clamp(min=1e-2), 1.0))
    if NO_CONTEXT in (names := head.config.all_statistics):
        head.correction[names.index(NO_CONTEXT)] = 0.0 if head.mean[names.index(NO_CONTEXT)] else _UNSUPPORTED


def solve_weights(head: CalibrationHead, features: Features, targets: np.ndarray) -> None:
    """Put a linear head at the minimum of its training loss."""
    with torch.no_grad():
        head.weight.copy_(torch.from_numpy(_training_problem(head, features).solve(targets)))


def out_of_fold_confidence(
    head: CalibrationHead, features: Features, targets: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each row's confidence from a linear head that was solved without its fold."""
    return expit(_training_problem(head, features).out_of_fold(targets, folds))


def trial_confidence(
    head: CalibrationHead, features: Features, targets: np.ndarray, penalties: Penalties
) -> np.ndarray:
    """Each row's confidence from a quick fit on all of them. The head stays as it is."""
    design = _design(head, features, penalties.prior_scale(head))
    problem = LinearProblem(design, np.array(features[:, head.config.start], dtype=float), tolerance=1e-5)
    return expit(problem.logits(problem.solve(targets), np.arange(len(targets))))


def fit_correction(
    head: CalibrationHead,
    features: Features,
    labels: np.ndarray,
    penalties: Penalties,
    folds: np.ndarray | None = None,
) -> tuple[torch.Tensor, np.ndarray]:
    """What `labels` would add to the head's `correction`, and to each row's logit without its fold, if any."""
    scale = penalties.prior_scale(head)
    problem = LinearProblem(_design(head, features, scale), head.predict(features, logits=True))
    changes = problem.out_of_fold(labels, np.zeros(len(labels)) if folds is None else folds) - problem.offset
    return torch.from_numpy(problem.solve(labels)).to(scale) * scale, changes


def _training_problem(head: CalibrationHead, features: Features) -> LinearProblem:
    shift, temperature = head.config.shift, head.config.temperature
    offset = (np.asarray(features[:, head.config.start], dtype=np.float64) + shift) / temperature
    return LinearProblem(_design(head, features, head.prior_scale / temperature), offset)


def _design(head: CalibrationHead, features: Features, scale: torch.Tensor) -> Callable[[np.ndarray], np.ndarray]:
    return lambda rows: (head.standardise(torch.as_tensor(features[rows])) * scale).cpu().numpy()
