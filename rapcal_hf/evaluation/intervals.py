"""How far a figure, or the difference between two scores, could move on another sample of the same size."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.metrics import FIGURES, Floats, Tally, check_scored

Interval = tuple[float, float]


def _check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"Expected an interval's level between 0 and 1, such as 0.95; found {level}.")


def wilson_interval(hits: ArrayLike, trials: ArrayLike, level: float = 0.95) -> tuple[Floats, Floats]:
    """Return Wilson's score interval of a proportion, which keeps a width when all trials agree."""
    _check_level(level)
    z = NormalDist().inv_cdf((1 + level) / 2)
    k, n = np.asarray(hits, dtype=float), np.asarray(trials, dtype=float)
    centre = (k + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(k * (n - k) / n + z**2 / 4) / (n + z**2)
    return np.clip(centre - half, 0, k / n), np.clip(centre + half, k / n, 1)


def default_resamples(n_rows: int) -> int:
    """1,000 resamples up to 100,000 rows, falling to 100 at a million, where the intervals are hair-thin."""
    return min(1000, max(100, 100_000_000 // n_rows))


@dataclass(frozen=True)
class Bootstrap:
    """The figures of several scores on the same rows, and on the same resamples of those rows."""

    n: int
    level: float
    estimates: dict[str, dict[str, float]]
    draws: dict[str, dict[str, Floats]]

    @classmethod
    def draw(
        cls,
        scores: Mapping[str, ArrayLike],
        correct: ArrayLike,
        n_bins: int = 10,
        *,
        level: float = 0.95,
        n_resamples: int | None = None,
        seed: int = 0,
    ) -> "Bootstrap":
        """Resample the rows with replacement."""
        _check_level(level)
        if n_resamples is not None and n_resamples < 2:
            raise InputError(f"Expected at least 2 resamples, found {n_resamples}. Leave it out for a default.")
        if seed < 0:
            raise InputError(f"Expected a seed of 0 or more, found {seed}.")
        columns = {}
        for name, values in scores.items():
            columns[name], labels = check_scored(values, correct, name)
        # A canonical order makes the seeded resamples the same however the rows were shuffled. The first
        # score and the label lead it, so that adding a score leaves the first one's intervals as they were.
        first, *others = columns.values()
        order = np.lexsort([*others, labels, first])
        tallies = {name: Tally(values[order], labels[order], n_bins) for name, values in columns.items()}
        n, rng = len(labels), np.random.default_rng(seed)
        resamples = []
        for _ in range(n_resamples or default_resamples(n)):
            weights = np.bincount(rng.integers(n, size=n), minlength=n).astype(float)
            resamples.append({name: tally.figures(weights) for name, tally in tallies.items()})
        draws = {
            name: {figure: np.array([resample[name][figure] for resample in resamples]) for figure in FIGURES}
            for name in tallies
        }
        return cls(n, level, {name: tally.figures() for name, tally in tallies.items()}, draws)

    def metrics(self, name: str) -> dict[str, Any]:
        """Return one score's figures, as `calibration_metrics` does."""
        figures = self.estimates[name]
        return {"n": self.n, **{key: None if np.isnan(value) else value for key, value in figures.items()}}

    def intervals(self, name: str) -> dict[str, Interval | None]:
        """Return (low, high) for each figure of one score."""
        estimates = self.estimates[name]
        intervals = {key: self._around(estimates[key], self.draws[name][key], floor=0) for key in FIGURES}
        low, high = wilson_interval(round(estimates["accuracy"] * self.n), self.n, self.level)
        return {**intervals, "accuracy": (float(low), float(high))}

    def differences(self, first: str, second: str) -> dict[str, dict[str, Any] | None]:
        """Return the `difference` (first minus second) and its `interval` for each figure but accuracy."""
        result: dict[str, dict[str, Any] | None] = {}
        for key in FIGURES:
            if key != "accuracy":
                difference = self.estimates[first][key] - self.estimates[second][key]
                interval = self._around(difference, self.draws[first][key] - self.draws[second][key], floor=-1)
                result[key] = interval and {"difference": difference, "interval": interval}
        return result

    def _around(self, estimate: float, draws: Floats, floor: float) -> Interval | None:
        draws = draws[~np.isnan(draws)]  # A resample with one class has no AUROC.
        if not len(draws):
            return None
        low, median, high = np.quantile(draws, [(1 - self.level) / 2, 0.5, (1 + self.level) / 2])
        # Resampling adds noise and noise raises ECE, so plain percentiles can lie wholly above the estimate.
        return float(max(estimate - (median - low), floor)), float(min(estimate + (high - median), 1))


def bootstrap_intervals(
    confidence: ArrayLike,
    correct: ArrayLike,
    n_bins: int = 10,
    *,
    level: float = 0.95,
    n_resamples: int | None = None,
    seed: int = 0,
) -> dict[str, Interval | None]:
    """Return (low, high) for each figure of `calibration_metrics`, or None where the figure is None.

    Bootstrap percentiles are moved so that their median is the estimate. Accuracy has Wilson's interval.
    """
    scores = {"confidence": confidence}
    bootstrap = Bootstrap.draw(scores, correct, n_bins, level=level, n_resamples=n_resamples, seed=seed)
    return bootstrap.intervals("confidence")


def paired_bootstrap(
    first: ArrayLike,
    second: ArrayLike,
    correct: ArrayLike,
    n_bins: int = 10,
    *,
    level: float = 0.95,
    n_resamples: int | None = None,
    seed: int = 0,
) -> dict[str, dict[str, Any] | None]:
    """Compare two scores of the same rows: `{"ece": {"difference": d, "interval": (low, high)}, ...}`.

    Differences are `first` minus `second`. Both scores see the same resamples, so the noise that they share
    cancels, and an interval can exclude zero although the two scores' own intervals overlap.
    """
    scores = {"first": first, "second": second}
    bootstrap = Bootstrap.draw(scores, correct, n_bins, level=level, n_resamples=n_resamples, seed=seed)
    return bootstrap.differences("first", "second")
