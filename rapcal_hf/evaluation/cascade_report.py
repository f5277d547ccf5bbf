"""The page of `rapcal threshold --escalate-to`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rapcal_hf.evaluation.cascade import CascadeThreshold, PairedAnswers
from rapcal_hf.evaluation.pages import render_page
from rapcal_hf.evaluation.plots import COLOURS, GUIDE, add_legend, style_axes

_MOST_POINTS = 600


def render_cascade_report(result: CascadeThreshold, answers: PairedAnswers, source: str) -> str:
    """Return the page that plots a cascade's accuracy against its cost."""
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    _draw_cascade(figure.subplots(), answers, result)
    shares = np.quantile(answers.confidence, np.linspace(0, 1, 11), method="lower")
    thresholds = sorted({0, *(float(f"{threshold:.6g}") for threshold in shares[1:])})
    cuts = [
        (cut, np.mean(answers.confidence < cut), correct.mean(), cost.sum() / answers.large_cost.sum())
        for cut in thresholds
        for correct, cost in [answers.outcomes(cut)]
    ]
    return render_page("cascade", result=result, figure=figure, cuts=cuts, source=source, notes=())


def _draw_cascade(axes: Axes, answers: PairedAnswers, result: CascadeThreshold) -> None:
    curve = answers.curve()
    shown = np.unique(np.linspace(0, len(curve.cost) - 1, _MOST_POINTS).round().astype(int))
    axes.plot(curve.cost[shown], curve.accuracy[shown], color=COLOURS[0], lw=2, label="the cascade, at each threshold")
    costs, accuracies = (result.small_cost, 1), (result.small_accuracy, result.large_accuracy)
    axes.plot(costs, accuracies, color=GUIDE, ls="--", lw=1, label="one model or the other, at random")
    for cost, accuracy, size, colour in zip(costs, accuracies, ("small", "large"), COLOURS[1:], strict=False):
        axes.plot(cost, accuracy, "s", color=colour, ms=8, label=f"the {size} model alone")
    if result.threshold is not None:
        correct, paid = answers.outcomes(result.threshold)
        place = paid.sum() / answers.large_cost.sum(), correct.mean()
        axes.plot(*place, "o", color=COLOURS[4], ms=9, label="the chosen threshold")
    style_axes(axes, "Cost, as a share of the large model's", "Accuracy")
    axes.set_xlim(0, 1.03 * max(1, curve.cost[-1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(axes, *axes.get_legend_handles_labels())
