"""RAPCal's Theorem 4.1 against simulation: how often does noise put two answers in the wrong order?

The confidence is g(l) + noise. With g(l) = m l, the least steep link that the theorem allows, the flip rate
depends only on the separation s = m x gap / sigma, and the bound is exp(-s^2 / 4).
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field

from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Seed, Settings, Some
from rapcal_hf.calibration import rank_push_labels
from rapcal_hf.core.checks import Floats

PLOTS = ("rank_flips.png",)
# Small, so that the confidences stay inside [0, 1]; a power of two, so that exact ties stay exact.
_SIGMA = 2.0**-10

# All have variance 1. The first three are sub-Gaussian with that proxy; the last breaks the assumption.
_NOISES: dict[str, Callable[[np.random.Generator, int], Floats]] = {
    "Gaussian": lambda rng, n: rng.standard_normal(n),
    "uniform": lambda rng, n: rng.uniform(-np.sqrt(3), np.sqrt(3), n),
    "two-point": lambda rng, n: rng.choice([-1.0, 1.0], n),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n) / np.sqrt(3),
}


class _Settings(Settings):
    separations: Some[Annotated[float, Field(gt=0, le=100)]] = Field(default=[0.5, 1, 2, 3, 4, 5, 6])
    n_pairs: Count = 200_000
    seed: Seed = 0


def _simulate(noise: str, separation: float, n_pairs: int, rng: np.random.Generator) -> Record:
    latent = np.repeat([separation, 0], n_pairs)
    confidence = np.clip(0.5 + _SIGMA * (latent + _NOISES[noise](rng, 2 * n_pairs)), 0, 1)

    def flip_rate(scores: Floats) -> float:
        return float(np.mean(scores[:n_pairs] <= scores[n_pairs:]))

    return {
        "noise": noise,
        "separation": separation,
        "bound": float(np.exp(-(separation**2) / 4)),
        "flip_rate": flip_rate(confidence),
        "flip_rate_after_push": flip_rate(rank_push_labels(confidence)),
    }


def _plot(records: list[Record]) -> Figure:
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axis = figure.subplots()
    grid = np.linspace(0, max(record["separation"] for record in records))
    axis.semilogy(grid, np.exp(-(grid**2) / 4), color="black", label="Theorem 4.1's bound")
    for noise, marker in zip(_NOISES, "os^D", strict=True):
        seen = [record for record in records if record["noise"] == noise and record["flip_rate"]]
        x, y = ([record[key] for record in seen] for key in ("separation", "flip_rate"))
        axis.plot(x, y, marker=marker, markersize=4, linestyle=":", label=f"{noise} noise")
    axis.set(xlabel="separation, m × gap / σ", ylabel="share of pairs flipped (zeros are not drawn)")
    axis.grid(alpha=0.3)
    axis.legend()
    return figure


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. It reads no data and caches nothing."""
    settings = _Settings.read(config)
    rng = np.random.default_rng(settings.seed)
    records, rows = [], []
    for separation in sorted(settings.separations):
        found = [_simulate(noise, separation, settings.n_pairs, rng) for noise in _NOISES]
        rates = [f"{100 * r['flip_rate']:.3g}{' (over)' if r['flip_rate'] > r['bound'] else ''}" for r in found]
        rows.append([f"{separation:g}", f"{100 * found[0]['bound']:.3g}", *rates])
        records += found
    change = max(abs(record["flip_rate_after_push"] - record["flip_rate"]) for record in records)
    parts = [
        f"Pairs flipped, in percent of {settings.n_pairs:,} for each cell.",
        markdown_table(["separation", "bound", *_NOISES], rows),
        f"The largest change that the rank push made to any cell is {100 * change:g} points.",
    ]
    return write_results(out, records, "\n\n".join(parts), {PLOTS[0]: _plot(records)})
