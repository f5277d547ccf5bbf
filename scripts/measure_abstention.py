"""Compare multiple-testing procedures for `rapcal threshold`: the answers kept, and the guarantees broken.

    python scripts/measure_abstention.py DATA

DATA/llm_outputs holds JSONL files with `confidence` and `correct`. Each is taken as a whole population,
from which labelled samples are drawn, so that the true error rate of every threshold is known.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
from mapie.risk_control import FWERFixedSequenceTesting, control_fwer
from scipy.special import expit, logit

from rapcal_hf.calibration import abstention, certify_threshold
from rapcal_hf.core.checks import Floats
from rapcal_hf.data import read_table

SIZES, MAX_ERRORS, DRAWS, BUDGET = (64, 256, 1000), (0.1, 0.2, 0.3), 100, 0.1
# Confidences, and each row's chance of being correct.
Population = tuple[Floats, Floats]


def populations(data: Path, rng: np.random.Generator) -> list[tuple[str, Population]]:
    found = []
    for shape in [(0.6, 1.8), (1, 1), (3, 1.2)]:
        chance = rng.beta(*shape, 20_000)
        found.append(("calibrated", (chance, chance)))
        found.append(("overconfident", (expit(1.5 * logit(chance) + 1), chance)))
        found.append(("underconfident", (expit(0.6 * logit(chance) - 0.5), chance)))
    for path in sorted((data / "llm_outputs").glob("*.jsonl")):
        confidence, correct = np.array([(row["confidence"], row["correct"]) for row in read_table(path)]).T
        found.append(("real", (confidence, correct)))
    return found


def sample(population: Population, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    confidence, chance = population
    rows = rng.integers(len(confidence), size=n)
    return confidence[rows], (rng.random(n) < chance[rows]).astype(float)


def lowest_thresholds(confidence: Floats, correct: Floats, max_error: float) -> dict[str, int | None]:
    """Return each procedure's choice, as a position among the candidates."""
    p_values = abstention.binomial_p_values(*abstention.kept_and_wrong(confidence, correct), max_error)
    ours = abstention.FallbackTesting(abstention.budget_shares(max_error))
    passed = {"fallback (used)": control_fwer(p_values, BUDGET, ours)}
    skipped = len(p_values) - 100  # MAPIE's procedures run on MAPIE's own grid, 0.99 down to 0.
    for name, procedure in {
        "Holm (MAPIE's default)": "bonferroni_holm",
        "fixed sequence": "fixed_sequence",
        "fixed sequence, 5 starts": FWERFixedSequenceTesting(5),
        "fixed sequence, 10 starts": FWERFixedSequenceTesting(10),
    }.items():
        passed[name] = skipped + control_fwer(p_values[skipped:], BUDGET, procedure)
    return {name: int(positions.max()) if len(positions) else None for name, positions in passed.items()}


def compare(cases: list[tuple[str, Population]], rng: np.random.Generator) -> None:
    kept: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    broken: dict[str, list[bool]] = defaultdict(list)
    for (family, population), n, max_error in itertools.product(cases, SIZES, MAX_ERRORS):
        reach, wrong = abstention.kept_and_wrong(*population)
        for _ in range(DRAWS):
            for name, at in lowest_thresholds(*sample(population, n, rng), max_error).items():
                for column in (family, f"{n} labels"):
                    kept[name][column].append(0 if at is None else reach[at] / reach[-1])
                broken[name].append(at is not None and wrong[at] > max_error * reach[at])
    columns = [*dict(cases), *(f"{n} labels" for n in SIZES)]
    print("| procedure |", " | ".join(columns), "| broken |\n" + "| --- " * (len(columns) + 2) + "|")
    for name, shares in kept.items():
        cells = [f"{100 * np.mean(values):.1f}" for values in (*(shares[c] for c in columns), broken[name])]
        print(f"| {name} |", " | ".join(cells), "|")


def knife_edges(rng: np.random.Generator, draws: int = 4000) -> None:
    """Populations in which the best threshold, or every one, only just misses the goal of 20% errors."""
    uniform = np.linspace(0, 1, 20_001)
    for name, population in {
        "20.1% wrong at every threshold": (uniform, np.full_like(uniform, 0.799)),
        "calibrated, 20.1% wrong in all": (0.598 + 0.402 * uniform,) * 2,
        "calibrated, 20.1% wrong from 0.6 up": (uniform, np.maximum(uniform - 0.001, 0)),
    }.items():
        reach, wrong = abstention.kept_and_wrong(*population)
        bad = abstention.CANDIDATES[wrong > 0.2 * reach].tolist()
        choices = [lowest_thresholds(*sample(population, 1000, rng), 0.2) for _ in range(draws)]
        ours = [choice["fallback (used)"] for choice in choices]
        rate = np.mean([at is not None and abstention.CANDIDATES[at] in bad for at in ours])
        print(f"{name}: broken in {rate:.1%} of {draws} draws")


def knife_edges_in_groups(rng: np.random.Generator, draws: int = 200) -> None:
    """Traffic in groups, with 20.1% errors at every threshold and any cap: any threshold is a broken guarantee."""

    def sized(sizes: Floats, chance_wrong: Floats) -> tuple[Floats, Floats]:
        group = np.repeat(np.arange(len(sizes)), sizes)
        return group, (rng.random(len(sizes)) >= chance_wrong)[group]

    for name, draw in {
        "40 groups of 1 to 20 rows, each all correct or all wrong": lambda: sized(rng.integers(1, 21, 40), 0.201),
        "200 groups with no largest size": lambda: sized(rng.geometric(0.25, 200), 0.201),
    }.items():
        broken = np.zeros(2)
        for _ in range(draws):
            group, correct = draw()
            confidence = rng.choice([0.8, 0.9, 0.95], group[-1] + 1)[group]
            broken += [
                certify_threshold(confidence, correct, 0.2, groups=g).threshold is not None for g in (group, None)
            ]
        print(
            f"{name}: broken in {broken[0] / draws:.1%} of {draws} draws, and {broken[1] / draws:.1%} without groups"
        )


def follow_the_advice(cases: list[tuple[str, Population]], rng: np.random.Generator) -> None:
    """Add as many labels as a failed run asked for, and see whether a threshold is then certified."""
    outcomes = []
    for (_, population), n, _ in itertools.product(cases, SIZES[:2], range(20)):
        first = sample(population, n, rng)
        more = certify_threshold(*first, max_error=0.2).more_labels
        if more is not None:
            confidence, correct = np.hstack([first, sample(population, more, rng)])
            outcomes.append(certify_threshold(confidence, correct, max_error=0.2).threshold is not None)
    print(f"The suggested labels were enough in {np.mean(outcomes):.0%} of {len(outcomes)} cases")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds llm_outputs/")
    rng = np.random.default_rng(0)
    cases = populations(parser.parse_args().data, rng)
    compare(cases, rng)
    knife_edges(rng)
    follow_the_advice(cases, rng)
    knife_edges_in_groups(np.random.default_rng(0))


if __name__ == "__main__":
    main()
