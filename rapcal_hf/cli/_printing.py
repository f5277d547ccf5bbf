"""Results as text."""

import os
from collections.abc import Mapping
from typing import Any


def figure_table(figures: Mapping[str, Mapping[str, Any]]) -> str:
    """One line of ECE, Brier score and AUROC, in per cent, for each score."""
    width = max(map(len, figures))
    lines = [f"{'':<{width}}  {'ECE':>6} {'Brier':>6} {'AUROC':>6}"]
    for name, found in figures.items():
        cells = ("-" if found[key] is None else f"{100 * found[key]:.1f}" for key in ("ece", "brier", "auroc"))
        lines.append(f"{name:<{width}}  " + " ".join(f"{cell:>6}" for cell in cells))
    return "\n".join(lines)


def print_held_out(training: Mapping[str, Any], out: str) -> None:
    """Say how a new head did on the rows that it was not fitted on, and where it is."""
    if "held_out" in training:
        names = {
            "held_out_likelihood": "likelihood",
            "held_out_before": "head before",
            "held_out": "new head",
        }
        found = training["held_out"]
        print(f"On {found['n']:,} held-out rows, {found['accuracy']:.1%} of them correct (figures in per cent):")
        print(figure_table({name: training[key] for key, name in names.items() if key in training}))
        print(f"Their scores are in {out}/held_out.jsonl, for `rapcal threshold`.")
    print(f"Saved the head in {out}")


def print_written(out: str) -> None:
    # Under `accelerate launch` every process gets here, and one has written.
    if os.environ.get("RANK", "0") == "0":
        print(f"Wrote {out}")
