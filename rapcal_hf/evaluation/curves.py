"""The numbers behind the reliability diagram and the risk-coverage curve."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rapcal_hf.calibration.binning import bin_index
from rapcal_hf.evaluation.intervals import wilson_interval
from rapcal_hf.evaluation.metrics import Floats, Tally, check_scored


class ReliabilityCurve(NamedTuple):
    """One entry for each bin that holds a row. `low` and `high` bound the accuracy."""

    bin: NDArray[np.intp]
    rows: NDArray[np.intp]
    confidence: Floats
    accuracy: Floats
    low: Floats
    high: Floats


class RiskCoverageCurve(NamedTuple):
    """One entry for each distinct confidence, from the highest down. `low` and `high` bound the risk."""

    threshold: Floats
    coverage: Floats
    risk: Floats
    low: Floats
    high: Floats


def reliability_curve(
    confidence: ArrayLike, correct: ArrayLike, n_bins: int = 10, *, level: float = 0.95
) -> ReliabilityCurve:
    """Return the mean confidence and the accuracy, with its Wilson interval, of each equal-width bin."""
    tally = Tally(*check_scored(confidence, correct), n_bins)
    rows, right = tally.counts()
    bins, starts = np.unique(bin_index(tally.levels, n_bins), return_index=True)
    rows, right, promised = (np.add.reduceat(part, starts) for part in (rows, right, rows * tally.levels))
    low, high = wilson_interval(right, rows, level)
    return ReliabilityCurve(bins, rows.astype(np.intp), promised / rows, right / rows, low, high)


def risk_coverage_curve(confidence: ArrayLike, correct: ArrayLike, *, level: float = 0.95) -> RiskCoverageCurve:
    """Return the share of rows kept, and their error rate, under the rule `confidence >= threshold`.

    Tied rows are kept or dropped together, as a real threshold would. The Wilson intervals hold for one
    threshold chosen in advance, not for the best-looking one: `rapcal threshold` gives that guarantee.
    """
    tally = Tally(*check_scored(confidence, correct))
    kept, right = (np.cumsum(part[::-1]) for part in tally.counts())
    low, high = wilson_interval(kept - right, kept, level)
    return RiskCoverageCurve(tally.levels[::-1], kept / kept[-1], (kept - right) / kept, low, high)
