"""Confidence intervals for metrics, and for the difference between two scores' metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rapcal_hf.calibration.groups import Groups, number_groups
from rapcal_hf.core.checks import Floats, check_count, check_fraction
from rapcal_hf.evaluation.metrics import METRICS, MetricName, Metrics, Tally, as_metrics, check_scored

Interval = tuple[float, float]
Intervals = dict[MetricName, Interval | None]


class Difference(TypedDict):
    """One score's metric minus another's, on the same rows."""

    difference: float
    interval: Interval


Differences = dict[MetricName, Difference | None]


def wilson_interval(hits: ArrayLike, trials: ArrayLike, level: float = 0.95) -> tuple[Floats, Floats]:
    """Return Wilson's score interval of a proportion, which keeps a width when all trials agree."""
    check_fraction(level, "level", ends=False)
    z = NormalDist().inv_cdf((1 + level) / 2)
    k, n = np.asarray(hits, dtype=float), np.asarray(trials, dtype=float)
    centre = (k + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(k * (n - k) / n + z**2 / 4) / (n + z**2)
    return np.clip(centre - half, 0, k / n), np.clip(centre + half, k / n, 1)


def design_effect(correct: Floats, group: NDArray[np.intp]) -> float:
    """Return the accuracy's design effect: the number of rows per effective independent row (Kish, 1965)."""
    sizes, accuracy = np.bincount(group), correct.mean()
    if_all_alike = float(sizes @ sizes / len(correct))
    if len(sizes) == 1 or accuracy in (0, 1):
        return if_all_alike
    variance = np.square(np.bincount(group, correct - accuracy)).sum() * len(sizes) / (len(sizes) - 1)
    return float(np.clip(variance / (len(correct) * accuracy * (1 - accuracy)), 1, if_all_alike))


@dataclass(frozen=True)
class Resampled:
    """One score's metrics on the rows, and on each bootstrap resample of them."""

    n: int
    level: float
    design_effect: float
    estimates: dict[MetricName, float]
    draws: dict[MetricName, Floats]

    def metrics(self) -> Metrics:
        """Return the metrics, as `calibration_metrics` does."""
        return as_metrics(self.n, self.estimates)

    def intervals(self) -> Intervals:
        """Return (low, high) for each metric."""
        intervals = {key: self._around(self.estimates[key], self.draws[key], floor=0) for key in METRICS}
        right = round(self.estimates["accuracy"] * self.n)
        low, high = wilson_interval(right / self.design_effect, self.n / self.design_effect, self.level)
        intervals["accuracy"] = float(low), float(high)
        return intervals

    def minus(self, other: "Resampled") -> Differences:
        """Compare each metric but accuracy with that of a score on the same resamples."""
        result: Differences = {}
        for key in METRICS:
            if key != "accuracy":
                difference = self.estimates[key] - other.estimates[key]
                interval = self._around(difference, self.draws[key] - other.draws[key], floor=-1)
                result[key] = None if interval is None else {"difference": difference, "interval": interval}
        return result

    def constant(self) -> "Resampled":
        """Return the best constant score: every row of a resample gets that resample's accuracy."""
        estimates = constant_metrics(np.array(self.estimates["accuracy"]))
        draws = constant_metrics(self.draws["accuracy"])
        return replace(self, estimates={key: float(value) for key, value in estimates.items()}, draws=draws)

    def _around(self, estimate: float, draws: Floats, floor: float) -> Interval | None:
        draws = draws[~np.isnan(draws)]  # A resample with one class has no AUROC.
        if not len(draws):
            return None
        low, median, high = np.quantile(draws, [(1 - self.level) / 2, 0.5, (1 + self.level) / 2])
        # Resampling adds noise and noise raises ECE, so plain percentiles can lie wholly above the estimate.
        return float(max(estimate - (median - low), floor)), float(min(estimate + (high - median), 1))


def constant_metrics(accuracy: Floats) -> dict[MetricName, Floats]:
    """Return the metrics of a score that gives every row the rows' accuracy."""
    return {
        "accuracy": accuracy,
        "mean_confidence": accuracy,
        "ece": np.zeros_like(accuracy),
        "brier": accuracy * (1 - accuracy),
        "auroc": np.where((accuracy > 0) & (accuracy < 1), 0.5, np.nan),
        "aurc": 1 - accuracy,
    }


def resample(
    scores: Mapping[str, ArrayLike],
    correct: ArrayLike,
    n_bins: int = 10,
    *,
    groups: Groups | None = None,
    level: float = 0.95,
    n_resamples: int | None = None,
    seed: int = 0,
) -> dict[str, Resampled]:
    """Measure several scores of the same rows on the same resamples, which draw whole groups with replacement."""
    check_fraction(level, "level", ends=False)
    check_count(seed, "seed", least=0)
    if n_resamples is not None:
        check_count(n_resamples, "n_resamples", least=2)
    columns = {}
    for name, values in scores.items():
        columns[name], labels = check_scored(values, correct, name)
    n, rng = len(labels), np.random.default_rng(seed)
    # A canonical order makes the seeded resamples the same however the rows were shuffled. The first
    # score and the label lead it, so that adding a score leaves the first one's intervals as they were.
    first, *others = columns.values()
    order = np.lexsort([*others, labels, first])
    tallies = {name: Tally(values[order], labels[order], n_bins) for name, values in columns.items()}
    group = number_groups(groups, n)
    if groups is not None:
        names = list(groups)
        group = number_groups([names[index] for index in order], n)
    n_groups, resamples = group.max() + 1, []
    # 1,000 up to 100,000 rows, falling to 100 at a million, where the intervals are very narrow.
    n_resamples = n_resamples or min(1000, max(100, 100_000_000 // n))
    # A single group is the same in every resample, which would give intervals of zero width.
    for _ in range(0 if n_groups == 1 < n else n_resamples):
        weights = np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups).astype(float)[group]
        resamples.append({name: tally.metrics(weights) for name, tally in tallies.items()})
    effect = design_effect(labels[order], group)
    draws = {name: {key: np.array([one[name][key] for one in resamples]) for key in METRICS} for name in tallies}
    return {name: Resampled(n, level, effect, tally.metrics(), draws[name]) for name, tally in tallies.items()}


def bootstrap_intervals(
    confidence: ArrayLike,
    correct: ArrayLike,
    n_bins: int = 10,
    *,
    groups: Groups | None = None,
    level: float = 0.95,
    n_resamples: int | None = None,
    seed: int = 0,
) -> Intervals:
    """Return (low, high) for each metric of `calibration_metrics`, or None where the rows give none.

    Bootstrap percentiles are moved so that their median is the estimate. Accuracy has Wilson's interval.

    Args:
        confidence: A probability for each row.
        correct: Whether each row's answer is correct.
        n_bins: The number of equal-width bins for ECE.
        groups: A name for each row. Rows that share one, such as the questions on a passage, are resampled together.
        level: The confidence level of the intervals.
        n_resamples: By default 1,000, and fewer past 100,000 rows.
        seed: Seeds the resamples.

    >>> confidence, correct = [0.9, 0.2] * 50, [True] * 80 + [False] * 20
    >>> [round(end, 2) for end in bootstrap_intervals(confidence, correct)["accuracy"]]
    [0.71, 0.87]
    >>> passage = [row // 10 for row in range(100)]
    >>> [round(end, 2) for end in bootstrap_intervals(confidence, correct, groups=passage)["accuracy"]]
    [0.49, 0.94]
    """
    scores = {"confidence": confidence}
    found = resample(scores, correct, n_bins, groups=groups, level=level, n_resamples=n_resamples, seed=seed)
    return found["confidence"].intervals()


def paired_bootstrap(
    first: ArrayLike,
    second: ArrayLike,
    correct: ArrayLike,
    n_bins: int = 10,
    *,
    groups: Groups | None = None,
    level: float = 0.95,
    n_resamples: int | None = None,
    seed: int = 0,
) -> Differences:
    """Compare two scores of the same rows: `{"ece": {"difference": d, "interval": (low, high)}, ...}`.

    Differences are `first` minus `second`. Both scores see the same resamples, so the noise that they share
    cancels, and an interval can exclude zero although the two scores' own intervals overlap. The other
    arguments are those of `bootstrap_intervals`.

    >>> brier = paired_bootstrap([0.9, 0.2] * 50, [0.6, 0.5] * 50, [True, False] * 50)["brier"]
    >>> round(brier["difference"], 2), brier["interval"][1] < 0
    (-0.18, True)
    """
    scores = {"first": first, "second": second}
    found = resample(scores, correct, n_bins, groups=groups, level=level, n_resamples=n_resamples, seed=seed)
    return found["first"].minus(found["second"])
