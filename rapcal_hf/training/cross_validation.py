"""Choosing a linear head's penalties by cross-validation over rows or whole domains."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit, softmax

from rapcal_hf.data.splits import fold_ids
from rapcal_hf.heads.fitting import LinearProblem, Penalties
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.training.examples import Examples

FOLDS = 5
# A penalty is a prior, which does not depend on the number of rows, so a sample is enough to choose it.
_MOST_ROWS = 4096
_FEWEST_IN_A_DOMAIN = 30
_ON_STATISTICS = (100.0, 30.0, 10.0, 3.0, 1.0)
# In units of the number of states. At 1, they may move a logit by about 1.
_ON_STATES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
# A penalty whose summed loss is this far above the best gets no weight, and nor do the weaker ones.
_HOPELESS = 10.0
_TOLERANCE = 1e-6


class CrossValidation:
    """A sample of a standardised head's training rows, on which other penalties are tried.

    Attributes:
        features, design, targets: The sample's features, raw and standardised, and its labels.
        start: Their logits before the fit: the head's first statistic or, for a correction, the given `logits`.
        by_group: Each row's fold. Repeats of a question, the spans of a reply and each `group` share one.
        domains: Each row's file or dataset, as a number. None unless two or more are large enough to leave out.
    """

    def __init__(
        self,
        head: CalibrationHead,
        examples: Examples,
        targets: np.ndarray,
        seed: int,
        logits: np.ndarray | None = None,
    ) -> None:
        rows = np.sort(np.random.default_rng(seed).permutation(len(targets))[:_MOST_ROWS])
        table, self._head = examples.by_span.select(rows.tolist()), head
        self.features, self.targets = np.asarray(examples.features[rows], dtype=float), targets[rows]
        self.design = head.standardise(torch.from_numpy(self.features)).cpu().double().numpy()
        self.start = self.features[:, head.config.start] if logits is None else logits[rows]
        self.by_group = fold_ids(table, FOLDS, seed)
        names = [table.select([index]).sources[0] for index in range(len(table))]
        _, domains, sizes = np.unique(names, return_inverse=True, return_counts=True)
        self.domains = domains if (sizes >= _FEWEST_IN_A_DOMAIN).sum() > 1 else None

    @property
    def by_domain(self) -> np.ndarray:
        """Each row's fold if whole domains are left out, or else `by_group`."""
        return self.by_group if self.domains is None else self.domains % FOLDS

    def large_domains(self) -> list[np.ndarray]:
        """A mask of the rows of each domain that is large enough to be measured separately."""
        masks = [] if self.domains is None else [self.domains == domain for domain in np.unique(self.domains)]
        return [mask for mask in masks if mask.sum() >= _FEWEST_IN_A_DOMAIN]

    def confidence(self, penalties: Penalties, folds: np.ndarray) -> np.ndarray:
        """Each row's confidence from a head that was fitted without its fold."""
        return expit(self._logits(penalties, folds))

    def best_penalties(self, folds: np.ndarray, statistics: float | None, states: float | None) -> Penalties:
        """The penalties that do best on these folds. One that is given is not changed."""
        config = self._head.config
        # The statistics are few and strong, so their penalty can be chosen without the states, at no cost.
        chosen = Penalties(
            statistics or _best_of(_ON_STATISTICS, lambda value: self._loss(Penalties(value, np.inf), folds)), 1.0
        )
        if states is None and (width := config.n_features - config.n_statistics):
            states = width * _best_of(_ON_STATES, lambda x: self._loss(replace(chosen, states=x * width), folds))
        return replace(chosen, states=states or chosen.states)

    def _loss(self, penalties: Penalties, folds: np.ndarray) -> float:
        logits = self._logits(penalties, folds)
        return float((np.logaddexp(0, logits) - self.targets * logits).sum())

    def _logits(self, penalties: Penalties, folds: np.ndarray) -> np.ndarray:
        scale = penalties.prior_scale(self._head).cpu().numpy()
        design = self.design[:, scale > 0] * scale[scale > 0]
        return LinearProblem(design.__getitem__, self.start, _TOLERANCE).out_of_fold(self.targets, folds)


def _best_of(falling: Sequence[float], loss_at: Callable[[float], float]) -> float:
    """The geometric mean of the candidates, each weighted by how probable it makes the labels that were left out.

    The single best one would jump from step to step when one label changes, and move every confidence with it.
    """
    losses: list[float] = []
    for value in falling:
        losses.append(loss_at(value))
        if losses[-1] > min(losses) + _HOPELESS:
            break
    return float(np.exp(softmax(-np.array(losses)) @ np.log(falling[: len(losses)])))
