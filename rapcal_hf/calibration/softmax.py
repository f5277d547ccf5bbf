"""Ridge softmax regression on labels that may be partial or soft, for rows with any number of options."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from rapcal_hf.core.checks import Floats

# Added to the logit of an option that is excluded. Minus infinity would give NaN.
_EXCLUDED = -1e6


class Evidence(NamedTuple):
    """Labels: each row's correct option is among those `named`, with the probability `support`.

    Gold names the correct options with a support of 1, and a `correct` label or a teacher names the prediction.

    Attributes:
        named: `(rows, options)`.
        support: `(rows,)`.
    """

    named: NDArray[np.bool_]
    support: Floats

    def select(self, rows: NDArray[np.bool_]) -> "Evidence":
        return Evidence(self.named[rows], self.support[rows])

    def loss(self, logits: Floats) -> tuple[float, Floats]:
        """The summed cross-entropy, and its gradient in the logits.

        >>> wrong = Evidence(np.array([[True, False, False, False]]), np.zeros(1))
        >>> round(float(np.exp(-wrong.loss(np.zeros((1, 4)))[0])), 2)
        0.75
        """
        log_probs = log_softmax(logits, axis=1)
        value, gradient = 0.0, np.exp(log_probs)
        for side, weight in (self.named, self.support), (~self.named, 1 - self.support):
            within = np.where(side, log_probs, _EXCLUDED)
            total = logsumexp(within, axis=1, keepdims=True)
            value -= weight @ total[:, 0]
            gradient -= weight[:, None] * np.exp(within - total)
        return value, gradient


class SoftmaxProblem(NamedTuple):
    """The logits are `offset + traits @ shared + design @ own`. The scale of a column sets its regularisation.

    Attributes:
        offset: `(rows, options)`.
        traits: `(rows, options, t)`, with weights `shared` by all options.
        design: `(rows, d)`, with separate weights, `own`, for each option.
    """

    offset: Floats
    traits: Floats
    design: Floats

    def select(self, rows: NDArray[np.bool_]) -> "SoftmaxProblem":
        return SoftmaxProblem(self.offset[rows], self.traits[rows], self.design[rows])

    def logits(self, shared: Floats, own: Floats) -> Floats:
        return self.offset + self.traits @ shared + self.design @ own

    def solve(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """The `shared` and `own` that minimise the loss plus half the sum of their squares."""
        n_traits, shape = self.traits.shape[2], (self.design.shape[1], self.offset.shape[1])
        # Columns differ in scale by orders of magnitude; dividing by the curvature saves most iterations.
        curvature = np.r_[np.square(self.traits).sum((0, 1)), np.square(self.design).sum(0).repeat(shape[1])]
        step = 1 / np.sqrt(1 + curvature / (2 * shape[1]))

        def split(weights: Floats) -> tuple[Floats, Floats]:
            return weights[:n_traits], weights[n_traits:].reshape(shape)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            weights = scaled * step
            value, slope = evidence.loss(self.logits(*split(weights)))
            gradient = np.r_[np.tensordot(slope, self.traits), (self.design.T @ slope).ravel()]
            return value + weights @ weights / 2, (gradient + weights) * step

        best = minimize(objective, np.zeros_like(step), jac=True, method="L-BFGS-B", options={"ftol": 1e-8})
        return split(best.x * step)

    def out_of_fold(self, evidence: Evidence, folds: NDArray[np.integer]) -> Floats:
        """Each row's logits from weights that were solved without its fold."""
        logits = np.empty_like(self.offset)
        for own in (folds == fold for fold in np.unique(folds)):
            logits[own] = self.select(own).logits(*self.select(~own).solve(evidence.select(~own)))
        return logits


def best_scale(logits: Floats, evidence: Evidence, prior_spread: float = 0.5) -> float:
    """The inverse temperature that fits the labels best, regularised toward 1."""
    problem = SoftmaxProblem(logits, prior_spread * logits[..., None], np.empty((len(logits), 0)))
    return max(0.05, 1 + prior_spread * float(problem.solve(evidence)[0][0]))
