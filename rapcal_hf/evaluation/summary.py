"""Everything that `rapcal evaluate` measures, as one mapping that JSON can hold."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from rapcal_hf.evaluation.intervals import Bootstrap
from rapcal_hf.evaluation.metrics import ece_noise_floor

# The figures that compare scores, in the order in which tables show them.
FIGURE_TITLES = {
    "ece": "ECE",
    "brier": "Brier",
    "auroc": "AUROC",
    "aurc": "AURC",
    "mean_confidence": "Mean confidence",
}


def summarize(
    scores: Mapping[str, ArrayLike],
    correct: ArrayLike,
    n_bins: int = 10,
    *,
    n_resamples: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Measure the first of the named scores, and compare the others with it on the same rows.

    The result has `calibration_metrics`' keys, `intervals` and `ece_noise_floor` for the first score. Under
    `baselines` each other score has the same, and `differences`: the first score's figures minus its own.
    """
    bootstrap = Bootstrap.draw(scores, correct, n_bins, n_resamples=n_resamples, seed=seed)

    def describe(name: str) -> dict[str, Any]:
        return {
            **bootstrap.metrics(name),
            "intervals": bootstrap.intervals(name),
            "ece_noise_floor": ece_noise_floor(scores[name], n_bins, seed=seed),
        }

    main, *others = scores
    return {
        **describe(main),
        "score": main,
        "n_bins": n_bins,
        "interval_level": bootstrap.level,
        "baselines": {name: {**describe(name), "differences": bootstrap.differences(main, name)} for name in others},
    }


def by_score(summary: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return each score's figures under its name, the main score first."""
    return {summary["score"]: summary, **summary["baselines"]}


def verdict(figure: str, difference: Mapping[str, Any] | None) -> str:
    """Return "better" or "worse" where a paired interval excludes zero, else ""."""
    if difference is None or figure == "mean_confidence":
        return ""
    low, high = difference["interval"]
    if low <= 0 <= high:
        return ""
    return "better" if (low > 0) == (figure == "auroc") else "worse"


def percent(fraction: float | None, signed: bool = False) -> str:
    """Write a fraction in per cent, without the sign "%"."""
    return "n/a" if fraction is None else f"{100 * fraction:{'+' if signed else '-'}z.1f}"
