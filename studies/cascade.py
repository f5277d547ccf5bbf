"""What a cascade saves, on questions that did not choose its threshold.

A set has several models' answers to the same questions: `question`, `generator`, `logprob`, `correct` and `usd`.
The large model is the most accurate one. Each seed halves the questions: one half chooses, and the other measures.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rapcal_hf.benchmark.pools import locate_set, split_pool
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Fraction, Name, Settings
from rapcal_hf.data import Row, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.cascade import PairedAnswers

PLOTS = ("cascade.png",)
_CHOSEN = "chosen on the first half"


class _Settings(Settings):
    sets: dict[str, Name]
    max_cost: Fraction = 0.5
    max_loss: Fraction = 0.01
    n_splits: Count = 200


def _pairs(path: str | Path) -> tuple[str, dict[str, PairedAnswers]]:
    """The large model, and its answers beside each other model's."""
    table = read_table(path)
    table.require("question", "generator", "correct", "usd")
    models: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in table:
        models[row["generator"]][row["question"]] = row
    shared = sorted(set.intersection(*map(set, models.values())))
    if len(models) < 2 or len(shared) < 10:
        raise InputError(f"{table.source} needs two generators' answers to 10 questions or more.")

    def column(model: str, name: str) -> np.ndarray:
        return np.array([models[model][question].get(name) for question in shared], dtype=float)

    large = max(models, key=lambda model: column(model, "correct").mean())
    return large, {
        small: PairedAnswers(
            np.nan_to_num(np.exp(column(small, "logprob"))),  # An answer without a score is escalated.
            *(column(model, name) for name in ("correct", "usd") for model in (small, large)),
        )
        for small in models
        if small != large
    }


def _outcome(answers: PairedAnswers, threshold: float) -> tuple[float, float]:
    """The accuracy gained over the large model, and the share of its cost."""
    correct, cost = answers.outcomes(threshold)
    return float((correct - answers.large_correct).mean()), float(cost.sum() / answers.large_cost.sum())


def _trials(pairs: Mapping[str, PairedAnswers], aim: str, settings: _Settings) -> dict[str, list[tuple[float, float]]]:
    """Each small model's outcome in each split, and that of the one which looked best on the choosing half."""
    limits = (settings.max_loss, None) if aim == "max_loss" else (None, settings.max_cost)
    size, outcomes = len(next(iter(pairs.values())).confidence), defaultdict(list)
    for seed in range(1, settings.n_splits + 1):
        chooses, merits = np.isin(np.arange(size), split_pool(size, 0.5, seed)[0]), {}
        for small, answers in pairs.items():
            if (threshold := answers.select(chooses).threshold(*limits)) is not None:
                gain, cost = _outcome(answers.select(chooses), threshold)
                merits[small] = -cost if aim == "max_loss" else gain
                outcomes[small].append(_outcome(answers.select(~chooses), threshold))
        if merits:
            outcomes[_CHOSEN].append(outcomes[max(merits, key=merits.__getitem__)][-1])
    return {small: found for small, found in outcomes.items() if len(found) == settings.n_splits}


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. It needs no model, and caches nothing."""
    settings, records, parts = _Settings.read(config), list[Record](), []
    figure = Figure(figsize=(6 * len(settings.sets), 4.5), layout="constrained")
    for axes, (name, path) in zip(
        figure.subplots(1, len(settings.sets), squeeze=False)[0], settings.sets.items(), strict=True
    ):
        large, pairs = _pairs(locate_set(path, data_dir))
        best, lines = next(iter(pairs.values())).large_correct, []
        for aim in "max_cost", "max_loss":
            for small, outcomes in _trials(pairs, aim, settings).items():
                gains, costs = np.array(outcomes).T
                metrics = {
                    "gain": gains.mean(),
                    "gain_deviation": gains.std(),
                    "cost": costs.mean(),
                    "within_max_loss": (gains >= -settings.max_loss).mean(),
                }
                records.append({"set": name, "aim": aim, "small": small, "large": large, **metrics})
                lines.append(
                    [f"{aim} {getattr(settings, aim):g}", small, *(f"{100 * x:z.1f}" for x in metrics.values())]
                )
        parts += [
            f"{name}: {len(best):,} questions, of which {large} gets {best.mean():.1%} correct. Means of "
            f"{settings.n_splits} splits, in percent. A model that has no threshold in some split is left out.",
            markdown_table(
                ["aim", "small model", "accuracy gained", "its deviation", "cost", "splits within max_loss"], lines
            ),
        ]
        for small, answers in pairs.items():
            axes.plot((curve := answers.curve()).cost, curve.accuracy, lw=1.2, label=small)
        axes.plot(1, best.mean(), "ks", label=f"{large} alone")
        axes.set(title=name, xlabel="cost, as a share of the large model's", ylabel="accuracy on all questions")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    return write_results(out, records, "\n\n".join(parts), {PLOTS[0]: figure})
