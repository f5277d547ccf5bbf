"""A comparison's plots."""

import re
from collections.abc import Sequence
from itertools import cycle

from matplotlib.figure import Figure

from rapcal_hf.benchmark.recipe import MethodSpec, Recipe
from rapcal_hf.benchmark.report import SHOWN, Results, model_label, shift_label
from rapcal_hf.evaluation.plots import COLOURS, draw_reliability

_MOST_DIAGRAMS, _DIAGRAM_COLUMNS = 12, 4


def plot_names(recipe: Recipe) -> list[str]:
    """The files of `plots`, which are known before the run."""
    return ["methods.png", "reliability.png", *_sweeps(recipe)]


def plots(results: Results) -> dict[str, Figure]:
    """Each plot under its file name."""
    swept = (_sweep(results, specs) for specs in _sweeps(results.recipe).values())
    return dict(zip(plot_names(results.recipe), [_methods(results), _reliability(results), *swept], strict=True))


def _sweeps(recipe: Recipe) -> dict[str, list[MethodSpec]]:
    sweeps: dict[str, list[MethodSpec]] = {}
    for spec in recipe.specs:
        if spec.sweep:
            sweeps.setdefault(spec.sweep[0], []).append(spec)
    return {f"sweep_{re.sub(r'[^a-zA-Z0-9]+', '_', name)}.png": specs for name, specs in sweeps.items()}


def _methods(results: Results) -> Figure:
    names = [spec.name for spec in results.recipe.specs]
    figure = Figure(figsize=(11, 1.4 + 0.3 * len(names)), layout="constrained")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 3, sharey=True), SHOWN.values(), strict=True)):
        for (group, cases), colour in zip(results.groups().items(), cycle(COLOURS)):
            values = [results.mean(cases, name)[0, column] for name in names]
            axes.plot(values, range(len(names)), "o", color=colour, label=group)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.set(xlabel=f"{title} (%)", ylim=(len(names) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _reliability(results: Results) -> Figure:
    recipe = results.recipe
    names = recipe.diagrams or list(dict.fromkeys([recipe.specs[-1].name, recipe.specs[0].name]))
    cases = [case for case in results.cases if case.seed == recipe.seeds[0]][:_MOST_DIAGRAMS]
    columns = min(len(cases), _DIAGRAM_COLUMNS)
    rows = -(-len(cases) // columns)
    figure = Figure(figsize=(3.8 * columns, 3.8 * rows), layout="constrained")
    for index, case in enumerate(cases, 1):
        cells = {cell.spec.name: cell for cell in results.cells if cell.case == case}
        axes = figure.add_subplot(rows, columns, index)
        scores = {name: found for name in names if (found := cells[name].confidence)}
        draw_reliability(axes, scores, cells[names[0]].correct)
        axes.set_title(f"{model_label(case)}\n{shift_label(case)}", fontsize=10, parse_math=False)
    return figure


def _sweep(results: Results, specs: Sequence[MethodSpec]) -> Figure:
    """The figures against the swept setting, with the reference and the recipe's last method as levels."""
    _, setting, _ = specs[0].sweep or ("", "", None)
    values = [str(spec.sweep[2]) for spec in specs if spec.sweep]
    last = results.recipe.specs[-1]
    levels = dict.fromkeys([results.reference_of(specs[0]), *([] if last.sweep else [last.name])])
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 3), SHOWN.values(), strict=True)):
        for (group, cases), colour in zip(results.groups().items(), cycle(COLOURS)):
            found = [results.mean(cases, spec.name)[0, column] for spec in specs]
            axes.plot(values, found, "o-", color=colour, label=group)
            for name, style in zip(levels, ("--", ":"), strict=False):
                axes.axhline(results.mean(cases, name)[0, column], color=colour, ls=style, label=f"{group}: {name}")
        axes.set(xlabel=setting, ylabel=f"{title} (%)")
        axes.grid(alpha=0.3)
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *entries, loc="outside upper center", ncols=len(results.groups()) + (len(entries[0]) < 4) * 2, frameon=False
    )
    return figure
