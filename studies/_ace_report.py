"""The tables and plots of the ACE studies."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rapcal_hf.benchmark.results import markdown_table, write_results
from studies._ace_trials import AceSettings, ScoredSet, Trial, run_trials

# A table's columns: each title with the (source, target) pairs that it averages.
Columns = Mapping[str, Sequence[tuple[str, str]]]

ACE_PLOTS = ("fixed_weights.png", "set_sizes.png")
_ACE_ROWS = {"ace": "+ ACE", "extrapolated": "+ ACE, extrapolate=True"}


def _select(trials: Sequence[Trial], **wanted: object) -> list[Trial]:
    return [trial for trial in trials if all(trial.record.get(key) == value for key, value in wanted.items())]


def _mean(trials: Sequence[Trial], metric: str = "ece") -> float:
    return 100 * float(np.mean([trial.record[metric] for trial in trials])) if trials else float("nan")


def paired_change(after: Sequence[Trial], before: Sequence[Trial], metric: str) -> tuple[float, float, float]:
    """Return the change in a mean metric, in points, and the ends of its 95% interval."""
    draws = [np.mean([t.draws[metric] for t in trials if t.draws], axis=0) for trials in (after, before)]
    low, median, high = 100 * np.quantile(draws[0] - draws[1], [0.025, 0.5, 0.975])
    change = _mean(after, metric) - _mean(before, metric)
    # Resampling raises ECE, so the percentiles are centred on the estimate, as in `rapcal evaluate`.
    return change, change - (median - low), change + (high - median)


def _comparison(trials: Sequence[Trial], columns: Columns, kinds: Sequence[str], metric: str) -> str:
    cases = [
        [t for t in trials if t.draws and (t.record["source"], t.record["target"]) in pairs]
        for pairs in columns.values()
    ]

    def cell(case: list[Trial], kind: str | None, method: str) -> str:
        chosen = _select(case, calibrator=kind, method=method)
        if method not in _ACE_ROWS:
            return f"{_mean(chosen, metric):.1f}"
        change, low, high = paired_change(chosen, _select(case, calibrator=kind, method="plain"), metric)
        return f"{_mean(chosen, metric):.1f} ({change:+z.1f}; {low:z.1f} to {high:z.1f})"

    rows = [["uncalibrated", *(cell(case, None, "uncalibrated") for case in cases)]]
    for kind in kinds:
        for method, title in {"plain": f"**{kind}**", **_ACE_ROWS}.items():
            rows.append([title, *(cell(case, kind, method) for case in cases)])
    return markdown_table(["method", *columns], rows)


def _panels(kinds: Sequence[str], x_label: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(2.3 * len(kinds) + 2, 3.2), layout="constrained")
    axes = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for axis, kind in zip(axes, kinds, strict=True):
        axis.set_title(kind)
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("mean ECE (%)")
    figure.supxlabel(x_label, fontsize="medium")
    return figure, axes


def _finish(figure: Figure) -> Figure:
    figure.axes[0].set_ylim(0, 1.1 * figure.axes[0].get_ylim()[1])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _fixed_weights(trials: Sequence[Trial], settings: AceSettings) -> tuple[str, Figure]:
    weights, kinds = sorted(settings.fixed_weights), list(settings.calibrators)
    figure, axes = _panels(kinds, "weight of the original calibrator (1 is the calibrator without ACE)")
    rows = []
    for axis, kind in zip(axes, kinds, strict=True):
        own = _select(trials, calibrator=kind, share=1)
        fixed = [_mean(_select(own, method="fixed", weight=weight)) for weight in weights]
        adaptive, extrapolated = (_mean(_select(own, method=method)) for method in _ACE_ROWS)
        best = int(np.argmin(fixed))
        rows.append([kind, f"{adaptive:.1f}", f"{extrapolated:.1f}", f"{fixed[best]:.1f}", f"{weights[best]:g}"])
        axis.plot(weights, fixed, "o-", color="C0", markersize=4, label="fixed weight")
        axis.axhline(adaptive, color="C1", label="adaptive weight")
        axis.axhline(extrapolated, color="C2", linestyle="--", label="adaptive, extrapolated")
    header = ["calibrator", "adaptive", "adaptive, extrapolated", "best fixed, in hindsight", "that weight"]
    return markdown_table(header, rows), _finish(figure)


def _set_sizes(trials: Sequence[Trial], settings: AceSettings) -> tuple[str, Figure]:
    shares, kinds = [*sorted(settings.shares), 1], list(settings.calibrators)
    figure, axes = _panels(kinds, "share of the calibration rows used")
    rows = []
    for axis, kind in zip(axes, kinds, strict=True):
        by_share = [_select(trials, calibrator=kind, share=share) for share in shares]
        plain, ace = ([_mean(_select(own, method=method)) for own in by_share] for method in ("plain", "ace"))
        axis.plot(shares, plain, "o-", color="C0", markersize=4, label="without ACE")
        axis.plot(shares, ace, "s-", color="C1", markersize=4, label="with ACE")
        cells = []
        for own, without, with_ace in zip(by_share, plain, ace, strict=True):
            rejected = len(_select(own, method="refused"))
            metrics = "-" if np.isnan(with_ace) else f"{without:.1f} / {with_ace:.1f}"
            cells.append(f"{metrics} ({rejected} rejected)" if rejected else metrics)
        rows.append([kind, *cells])
    return markdown_table(["calibrator", *(f"{share:.0%}" for share in shares)], rows), _finish(figure)


def run_ace_study(sets: Mapping[str, ScoredSet], columns: Columns, settings: AceSettings, out: Path) -> str:
    """Run the trials, write the results and plots, and return the tables."""
    trials, kinds = run_trials(sets, settings), list(settings.calibrators)
    weight_table, weight_plot = _fixed_weights(trials, settings)
    size_table, size_plot = _set_sizes(trials, settings)
    described = [
        [name, str(len(scored.X)), f"{100 * scored.correct.mean():.1f}", f"{100 * scored.confidence.mean():.1f}"]
        for name, scored in sets.items()
    ]
    parts = [
        "### Sets",
        markdown_table(["set", "rows", "accuracy", "mean confidence"], described),
        "### ECE",
        f"In percent, on {settings.n_bins} bins, averaged over {len(settings.seeds)} splits. In brackets: "
        "the change from the calibrator alone, and its paired 95% interval.",
        _comparison(trials, columns, kinds, "ece"),
        "### Brier score",
        _comparison(trials, columns, kinds, "brier"),
        "### Fixed weights",
        "Mean ECE over all sets, in and out of distribution.",
        weight_table,
        "### Size of the calibration set",
        "The same mean, without / with ACE. Splits that ACE rejected as too small are left out of both.",
        size_table,
    ]
    plots = dict(zip(ACE_PLOTS, (weight_plot, size_plot), strict=True))
    return write_results(out, [trial.record for trial in trials], "\n\n".join(parts), plots)
