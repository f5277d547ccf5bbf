"""Give `threshold` small samples of answers that come in groups, and count the broken guarantees.

    python scripts/simulate_groups.py

Whole groups are drawn from a population whose labels are all known. A guarantee is broken if the rate that it states,
with each group's weight capped, is over the limit there.
"""

import argparse
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rapcal_hf.data import Row
from rapcal_hf.workflows import threshold

# The confidences of a group's answers or sentences, and whether each is correct.
Group = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Case:
    """A sample is `groups` draws. `joined_by` is the column that their rows share, or `spans` for one reply each."""

    draw: Callable[[np.random.Generator], Group]
    groups: int
    joined_by: str
    max_error: float = 0.2

    def rows(self, sample: list[Group]) -> list[Row]:
        if self.joined_by == "spans":
            return [as_reply(*group) for group in sample]
        return [
            {"question": f"Q{number}-{index}?", self.joined_by: f"Text {number}", "confidence": p, "correct": ok}
            for number, (confidence, correct) in enumerate(sample)
            for index, (p, ok) in enumerate(zip(confidence.tolist(), correct.tolist(), strict=True))
        ]


def as_reply(confidence: np.ndarray, correct: np.ndarray) -> Row:
    pairs = enumerate(zip(confidence.tolist(), correct.tolist(), strict=True))
    spans = [{"start": 3 * at, "end": 3 * at + 2, "confidence": p, "correct": ok} for at, (p, ok) in pairs]
    return {"prediction": "ab " * len(spans), "confidence": float(confidence.prod()), "spans": spans}


def mixed(share_bad: float, bad_size: int, size: int, accuracy: float) -> Callable[[np.random.Generator], Group]:
    """Some groups are wholly wrong, and no confidence shows which."""

    def draw(rng: np.random.Generator) -> Group:
        count, chance = (bad_size, 0.0) if rng.random() < share_bad else (size, accuracy)
        return rng.uniform(0.8, 1, count), rng.random(count) < chance

    return draw


def failing_together(rng: np.random.Generator) -> Group:
    count, level = rng.integers(1, 9), rng.beta(5, 1.2)
    return np.clip(level + rng.normal(0, 0.03, count), 0, 1), np.full(count, rng.random() < level - 0.04)


CASES = {
    "10 passages of 30, a quarter wholly wrong": Case(mixed(0.25, 30, 30, 1.0), 10, "context"),
    "60 passages of 5, 21% wholly wrong": Case(mixed(0.21, 5, 5, 1.0), 60, "context"),
    "60 passages of 5, 5% wholly wrong": Case(mixed(0.05, 5, 5, 1.0), 60, "context"),
    "100 groups, 1% of them 30 wrong rows": Case(mixed(0.01, 30, 1, 0.98), 100, "group"),
    "the same, the others 20% wrong": Case(mixed(0.01, 30, 1, 0.8), 100, "group"),
    "200 replies, 1 in 200 loops for 100 sentences": Case(mixed(0.005, 100, 4, 0.98), 200, "spans", 0.1),
    "the same, the others 10% wrong": Case(mixed(0.005, 100, 4, 0.9), 200, "spans", 0.1),
    "500 replies whose sentences fail together": Case(failing_together, 500, "spans"),
}


def simulate(case: Case, draws: int, population: int = 60_000) -> Counter[str]:
    """Count the thresholds that are `found`, those that are `broken`, and those `over` the limit without the cap."""
    rng, totals = np.random.default_rng(0), Counter[str]()
    groups = [case.draw(rng) for _ in range(population)]
    confidence, correct = map(np.concatenate, zip(*groups, strict=True))
    owner = np.repeat(np.arange(population), [len(scores) for scores, _ in groups])
    for _ in range(draws):
        rows = case.rows([groups[index] for index in rng.integers(population, size=case.groups)])
        found = threshold(rows, max_error=case.max_error, spans=case.joined_by == "spans")
        if found.threshold is not None:
            kept, cap = confidence >= found.threshold, found.largest_group
            capped = kept * (cap / np.maximum(np.bincount(owner, kept), cap))[owner]
            broken, over = (weight[~correct].sum() > case.max_error * weight.sum() for weight in (capped, kept))
            totals.update(found=1, broken=int(broken), over=int(over))
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=200, help="samples of each kind (default: 200)")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| sample | limit | found a threshold | broken | over the limit without the cap |\n" + "| --- " * 5 + "|")
    for name, case in CASES.items():
        totals = simulate(case, args.draws)
        print(f"| {name} | {case.max_error:.0%} | {totals['found']} | {totals['broken']} | {totals['over']} |")


if __name__ == "__main__":
    main()
