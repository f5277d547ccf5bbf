"""Calibration and ranking metrics. All are fractions, and none depends on the order of the rows."""

from typing import Literal, TypedDict, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from rapcal_hf.calibration.binning import bin_index
from rapcal_hf.core.checks import Floats, check_confidence, check_labels
from rapcal_hf.errors import InputError

MetricName = Literal["accuracy", "mean_confidence", "ece", "brier", "auroc", "aurc"]
METRICS: tuple[MetricName, ...] = get_args(MetricName)


class Metrics(TypedDict):
    """The metrics of one score; `calibration_metrics` says what each means."""

    n: int
    accuracy: float
    mean_confidence: float
    ece: float
    brier: float
    auroc: float | None
    aurc: float


def as_metrics(n: int, values: dict[MetricName, float]) -> Metrics:
    """Return a `Tally`'s metrics in a form that JSON can hold, which has no NaN."""
    return cast(Metrics, {"n": n, **{name: None if np.isnan(value) else value for name, value in values.items()}})


def check_scored(confidence: ArrayLike, correct: ArrayLike, name: str = "confidence") -> tuple[Floats, Floats]:
    """Return confidences and 0/1 labels as arrays of one length, with at least one row."""
    scores = check_confidence(confidence, name=name)
    if not len(scores):
        raise InputError(f"Expected at least one {name} to evaluate, found none.")
    return scores, check_labels(correct, len(scores))


class Tally:
    """Rows grouped by their confidence, from which every metric follows in linear time.

    Tied rows fall into one group, so their order cannot matter. The sort is done once and each bootstrap
    resample only reweights it, which is why scikit-learn's functions (a sort a call) are not used here.
    """

    def __init__(self, confidence: Floats, correct: Floats, n_bins: int = 10) -> None:
        self.levels, group = np.unique(confidence, return_inverse=True)
        self._cell = 2 * group + correct.astype(np.intp)
        self._bin_starts = np.unique(bin_index(self.levels, n_bins), return_index=True)[1]

    def counts(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the number of rows, and of correct rows, at each distinct confidence from low to high."""
        cells = np.bincount(self._cell, weights, minlength=2 * len(self.levels)).astype(float, copy=False)
        return cells[::2] + cells[1::2], cells[1::2].copy()

    def metrics(self, weights: Floats | None = None) -> dict[MetricName, float]:
        """Return each of `METRICS`, counting row i `weights[i]` times. AUROC is NaN with one class."""
        rows, right = self.counts(weights)
        expected = rows * self.levels
        wrong = rows - right
        rows_up_to, wrong_up_to = np.cumsum(rows), np.cumsum(wrong)
        n, n_wrong = rows_up_to[-1], wrong_up_to[-1]
        n_right = n - n_wrong
        gaps = np.add.reduceat(right, self._bin_starts) - np.add.reduceat(expected, self._bin_starts)
        ordered_pairs = right @ wrong_up_to - right @ wrong / 2
        risk = (n_wrong - wrong_up_to + wrong) / np.maximum(n - rows_up_to + rows, 1)
        return {
            "accuracy": float(n_right / n),
            "mean_confidence": float(expected.sum() / n),
            "ece": float(np.abs(gaps).sum() / n),
            "brier": float((right @ (1 - self.levels) ** 2 + wrong @ self.levels**2) / n),
            "auroc": float(ordered_pairs / (n_right * n_wrong)) if n_right and n_wrong else float("nan"),
            "aurc": float(rows @ risk / n),
        }


def calibration_metrics(confidence: ArrayLike, correct: ArrayLike, n_bins: int = 10) -> Metrics:
    """Measure confidences in [0, 1] against binary labels.

    Returns `n`, and as fractions:

    - `accuracy` and `mean_confidence`.
    - `ece`: sum over `n_bins` equal-width bins of (share of rows) x |accuracy - mean confidence|.
    - `brier`: the mean of (confidence - correct)^2.
    - `auroc`: the chance that a correct answer outranks a wrong one, a tie counting half. None with one class.
    - `aurc`: the mean, over rows, of the error rate among the rows that are at least as confident.

    >>> round(calibration_metrics([0.95, 1.0], [1, 0])["ece"], 3)
    0.475
    """
    scores, labels = check_scored(confidence, correct)
    return as_metrics(len(scores), Tally(scores, labels, n_bins).metrics())


def ece_noise_floor(
    confidence: ArrayLike, n_bins: int = 10, *, n_draws: int = 2000, seed: int = 0
) -> dict[str, float]:
    """Return the `mean` and the 95th percentile (`p95`) of the ECE if these confidences were perfectly calibrated.

    A finite sample never shows an ECE of zero. This simulates labels from the confidences;
    an observed ECE below `p95` is not evidence of miscalibration.

    >>> round(ece_noise_floor([0.5] * 100)["mean"], 2)
    0.04
    """
    scores = np.sort(check_scored(confidence, np.zeros(np.size(confidence)))[0])
    rng = np.random.default_rng(seed)
    gap = np.zeros(n_draws)
    for in_bin in np.split(scores, np.unique(bin_index(scores, n_bins), return_index=True)[1][1:]):
        # Rows of nearly equal confidence share one binomial draw, so the cost does not grow with the rows.
        slices = np.array_split(in_bin, min(len(in_bin), 32))
        sizes, means = [len(part) for part in slices], [part.mean() for part in slices]
        gap += np.abs(rng.binomial(sizes, means, size=(n_draws, len(slices))).sum(axis=1) - in_bin.sum())
    ece = gap / len(scores)
    return {"mean": float(ece.mean()), "p95": float(np.quantile(ece, 0.95))}
