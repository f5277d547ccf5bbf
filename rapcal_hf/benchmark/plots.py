"""A comparison's plots."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

from matplotlib.figure import Figure

from rapcal_hf.benchmark.recipe import MethodEntry, Recipe
from rapcal_hf.benchmark.report import SHOWN, Results, model_label, shift_label
from rapcal_hf.evaluation.plots import COLOURS, draw_reliability

_MAX_DIAGRAMS, _DIAGRAM_COLUMNS = 12, 4


def plots_of(recipe: Recipe) -> dict[str, Callable[[Results], Figure]]:
    """The function that draws each plot, by file name."""
    plots: dict[str, Callable[[Results], Figure]] = {"methods.png": _methods, "reliability.png": _reliability}
    for number, entry in enumerate(recipe.methods, 1):
        for setting, values in (entry.sweep or {}).items():
            stem = f"sweep_{re.sub(r'[^a-zA-Z0-9]+', '_', entry.label)[:100]}"
            name = f"{stem}_{number}.png" if f"{stem}.png" in plots else f"{stem}.png"
            plots[name] = partial(_sweep, entry, setting, values)
    return plots


def _methods(results: Results) -> Figure:
    names = [spec.name for spec in results.recipe.specs]
    figure = Figure(figsize=(11, 1.4 + 0.3 * len(names)), layout="constrained")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 3, sharey=True), SHOWN.values(), strict=True)):
        for (group, cases), colour in zip(results.groups().items(), cycle(COLOURS)):
            values = [results.mean(cases, name)[0, column] for name in names]
            axes.plot(values, range(len(names)), "o", color=colour, label=group)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel=f"{title} (%)", ylim=(len(names) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _reliability(results: Results) -> Figure:
    recipe = results.recipe
    names = recipe.diagrams or list(dict.fromkeys([recipe.specs[-1].name, recipe.specs[0].name]))
    cases = [case for case in results.cases if case.seed == recipe.seeds[0]][:_MAX_DIAGRAMS]
    columns = min(len(cases), _DIAGRAM_COLUMNS)
    rows = -(-len(cases) // columns)
    figure = Figure(figsize=(3.8 * columns, 3.8 * rows), layout="constrained")
    for index, case in enumerate(cases, 1):
        cells = {cell.spec.name: cell for cell in results.cells if cell.case == case}
        axes = figure.add_subplot(rows, columns, index)
        scores = {name: found for name in names if (found := cells[name].confidence)}
        draw_reliability(axes, scores, cells[names[0]].correct)
        axes.set_title(f"{model_label(case)}\n{shift_label(case)}", fontsize=10)
    return figure


def _sweep(entry: MethodEntry, setting: str, values: Sequence[object], results: Results) -> Figure:
    """The metrics against the swept setting, with the reference and the recipe's last method as horizontal lines."""
    last = results.recipe.methods[-1]
    baselines = dict.fromkeys([results.reference_of(entry.specs[0]), *([] if last.sweep else [last.label])])
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 3), SHOWN.values(), strict=True)):
        for (group, cases), colour in zip(results.groups().items(), cycle(COLOURS)):
            found = [results.mean(cases, spec.name)[0, column] for spec in entry.specs]
            axes.plot(list(map(str, values)), found, "o-", color=colour, label=group)
            for name, style in zip(baselines, ("--", ":"), strict=False):
                axes.axhline(results.mean(cases, name)[0, column], color=colour, ls=style, label=f"{group}: {name}")
        axes.set(xlabel=setting.rpartition(".")[2], ylabel=f"{title} (%)")
        axes.grid(alpha=0.3)
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *entries, loc="outside upper center", ncols=len(results.groups()) + (len(entries[0]) < 4) * 2, frameon=False
    )
    return figure
