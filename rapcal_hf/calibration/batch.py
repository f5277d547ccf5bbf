"""Debiases a classifier on unlabelled rows: Batch Calibration, then self-training, then a Gaussian mixture."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from rapcal_hf.calibration.option_rules import LinearRule
from rapcal_hf.core.checks import Floats

# Larger inputs are subsampled, since more rows barely change the estimates.
MOST_ROWS = 4096
_MOST_DIRECTIONS = 512
_SELF_TRAINING_ROUNDS, _RIDGE, _CLOZE_RIDGE = 5, 0.03, 0.003
_MIXTURE_ROUNDS, _ADDED_VARIANCE = 20, 0.1
# The standard deviation of the logits from which soft labels are taken.
_LABEL_SHARPNESS = 3.0
# The largest class bias that Batch Calibration leaves uncorrected, in standard deviations of the scores.
_MOST_KEPT = 0.5
# With fewer rows per class, self-training assigns most of them to a few classes, and there are no clusters to find.
_FEWEST_A_CLASS = 4
# The weight of the model's own scores beside the clusters, which can merge classes.
_OWN_WEIGHT = 0.25
# The correlation of the clusters' logits with the model's own scores, in a typical domain.
_USUAL_AGREEMENT = 0.8


class StateBasis(NamedTuple):
    """The principal components of the standardised states. A row's coordinates have a squared length of about 1."""

    mean: Floats
    directions: Floats

    @classmethod
    def of(cls, states: Floats) -> Self:
        sample = states[:: -(-len(states) // MOST_ROWS)]
        mean, spread = sample.mean(axis=0), sample.std(axis=0)
        # A feature that varies only by rounding must not be scaled up to unit variance.
        scale = np.where(spread > 1e-4 * np.abs(mean).clip(1e-2), spread, np.inf) * np.sqrt(states.shape[1])
        directions = np.linalg.svd((sample - mean) / scale, full_matrices=False).Vh[:_MOST_DIRECTIONS].T
        return cls(mean, directions / scale[:, None])

    def coordinates(self, states: Floats) -> Floats:
        return (states - self.mean) @ self.directions

    def added_to(self, rule: LinearRule, weights: Floats) -> LinearRule:
        """The rule whose logits are greater by `coordinates @ weights`."""
        on_states = self.directions @ weights
        padded = np.pad(on_states, ((len(rule.bias), 0), (0, 0)))
        return LinearRule(rule.weights + padded, rule.bias - self.mean @ on_states, rule.labels)


def balanced_rule(features: Floats, n_classes: int, cloze: Floats | None = None) -> LinearRule:
    """A rule from the `class_features` of unlabelled rows. Its logits have a standard deviation of about 1.

    Self-training is sure of itself by construction. So the logits are only as large as two other things warrant: how
    much the model's own scores vary from row to row, and how well the clusters agree with them. `cloze` has the
    scores of a second reading, in which the classes are not listed.

    >>> scores = np.array([[4.0, -4.0], [2.0, -2.0]] * 5)  # The model always prefers the first class.
    >>> balanced_rule(scores, 2).logits(scores[:2]).argmax(axis=1).tolist()
    [0, 1]
    """
    sample = slice(None, None, -(-len(features) // MOST_ROWS))
    features = features[sample]
    own, size = _batch_calibrated(features, n_classes), np.sqrt(_spread(features[:, :n_classes]))
    if len(features) < _FEWEST_A_CLASS * n_classes:
        return own.scaled(size)
    basis, scores = StateBasis.of(features[:, n_classes:]), _centred(own.logits(features))
    coordinates = basis.coordinates(features[:, n_classes:])
    if cloze is not None:
        # The states learn to stand in for the second reading, so that scoring takes only the first.
        second = _centred(cloze[sample]) / _spread(cloze[sample])
        own, scores = basis.added_to(own, _regressed(coordinates, second, _CLOZE_RIDGE)), scores + second
        own = own.scaled(1 / _spread(own.logits(features)))
    clusters = _clustered(_self_trained(own, features, basis), features)
    agreement, rule = correlation(scores, _centred(clusters.logits(features))), clusters.towards(own, _OWN_WEIGHT)
    return rule.scaled(size * (agreement / _USUAL_AGREEMENT) ** 2 / _spread(rule.logits(features)))


def correlation(first: Floats, second: Floats) -> float:
    """Of two centred views of the same scores. It is at least 0.05, so that no rule is scaled to a constant."""
    return max(0.05, float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12)))


def _batch_calibrated(features: Floats, n_classes: int) -> LinearRule:
    """Subtract from each class's score its mean over the rows (Zhou et al. 2024)."""
    scores = features[:, :n_classes]
    log_probs = scores - logsumexp(scores, axis=1, keepdims=True)
    # The mean of the logarithms favours a class that is ruled out in most rows, and the mean probability one that
    # never is.
    bias = (log_probs.mean(axis=0) + logsumexp(log_probs, axis=0)) / 2
    bias, spread = bias - bias.mean(), _spread(scores)
    # A slight preference may be justified, since the classes need not be equally common.
    bias -= np.clip(bias / 2, -_MOST_KEPT * spread, _MOST_KEPT * spread)
    return LinearRule(np.eye(features.shape[1], n_classes) / spread, -bias / spread)


def _self_trained(start: LinearRule, features: Floats, basis: StateBasis) -> LinearRule:
    """Regress the rule's own predictions on the hidden states, so that similar rows average out their noise."""
    coordinates, rule = basis.coordinates(features[:, len(start.bias) :]), start
    for _ in range(_SELF_TRAINING_ROUNDS):
        labels = softmax(_LABEL_SHARPNESS * rule.logits(features), axis=1)
        rule = basis.added_to(start, _regressed(coordinates, labels, _RIDGE))
        rule = rule.scaled(1 / _spread(rule.logits(features)))
    return rule


def _regressed(coordinates: Floats, targets: Floats, ridge: float) -> Floats:
    """The weights of a ridge regression, scaled so that its predictions have a spread of 1."""
    # The coordinates are uncorrelated, so it needs no solver.
    weights = (coordinates.T @ targets) / (np.square(coordinates).sum(axis=0) + ridge * len(targets))[:, None]
    return weights / _spread(coordinates @ weights)


def _clustered(rule: LinearRule, features: Floats) -> LinearRule:
    """Move the boundaries to those of a Gaussian mixture of the logits, so that a common class keeps its rows."""
    logits = rule.logits(features)
    labels, identity = softmax(_LABEL_SHARPNESS * logits, axis=1), np.eye(logits.shape[1])
    # scikit-learn's mixture cannot start from soft labels, and they are what ties a component to its class.
    for _ in range(_MIXTURE_ROUNDS):
        sizes = labels.sum(axis=0) + 1e-6
        means = labels.T @ logits / sizes[:, None]
        covariance = (logits.T @ logits - means.T * sizes @ means) / len(logits)
        weights = np.linalg.solve(covariance + _ADDED_VARIANCE * identity, means.T)
        bias = np.log(sizes + 1) - (means * weights.T).sum(axis=1) / 2
        labels = softmax(logits @ weights + bias, axis=1)
    weights -= weights.mean(axis=1, keepdims=True)
    moved = LinearRule(rule.weights @ weights, rule.bias @ weights + bias - bias.mean())
    return moved.scaled(1 / _spread(logits @ weights))


def _centred(logits: Floats) -> Floats:
    return logits - logits.mean(axis=0)


def _spread(logits: Floats) -> float:
    """How much the logits vary from row to row; 1 if they do not."""
    spread = float(_centred(logits).std())
    return spread if spread > 1e-6 else 1.0
