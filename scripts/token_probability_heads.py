"""Measure heads without a backbone on shifts of domain, with and without labels from the target.

    python scripts/token_probability_heads.py DATA [--models gpt-j-6b]

DATA/llm_outputs holds MODEL__DOMAIN.jsonl files with `token_probs`, `confidence` and `correct`. A head is fitted
on each, and judged on the other domains of its model. Rows whose labels correct it are never judged.
"""

import argparse
import copy
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.special import expit

from rapcal_hf import CalibrationHead, workflows
from rapcal_hf.calibration.accuracy_estimate import atc_accuracy
from rapcal_hf.data import Table, read_table
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.heads.head import Features
from rapcal_hf.training.labels import labels_of

METRICS = ("ece", "brier", "auroc")
Pool = tuple[str, str]


def metrics_of(confidence: object, labels: object) -> list[float]:
    found = calibration_metrics(confidence, labels)
    return [100 * found[name] for name in METRICS]


def draw(size: int, count: int, seed: int) -> list[np.ndarray]:
    """The positions that are labelled, and those that are judged."""
    return np.split(np.random.default_rng(seed).permutation(size), [count])


def targets_of(source: Pool, pools: dict[Pool, Table]) -> list[Pool]:
    return [target for target in pools if target[0] == source[0] and target != source]


def line(name: str, values: object) -> str:
    return f"{name:<44}" + "".join(f"{value:7.2f}" for value in np.mean(values, axis=0))


def gains_of(head: CalibrationHead, corrected: CalibrationHead, features: Features, labels: np.ndarray) -> list[float]:
    """How far the Brier score falls with the full correction, and with the share of it that was applied."""
    before, after = (one.predict(features, logits=True) for one in (head, corrected))
    in_full = before + (after - before) / corrected.config.training["correction_share"]
    first, *others = (100 * np.square(expit(logits) - labels).mean() for logits in (before, in_full, after))
    return [first - brier for brier in others]


def estimates_of(head: CalibrationHead, adapted: CalibrationHead, source: Table, target: Table) -> dict[str, float]:
    """Label-free estimates of the target's accuracy."""
    before, after = (np.mean([row["confidence"] for row in rows]) for rows in (source, target))
    return {
        "the mean of the geometric means": after,
        "the source's mean confidence": np.mean(head.score(target)),
        "difference of confidences": labels_of(source).mean() + after - before,
        "ATC": atc_accuracy(head.score(target), head.config.atc_threshold),
        "adapt": np.mean(adapted.score(target)),
    }


def bracketed(changes: np.ndarray) -> str:
    """The mean of the rows' changes in points, with its 95% interval."""
    mean, half = 100 * changes.mean(), 196 * changes.std(ddof=1) / np.sqrt(len(changes))
    return f"{mean:+.2f} [{mean - half:+.2f}, {mean + half:+.2f}]"


def without_labels(pools: dict[Pool, Table], heads: dict[Pool, CalibrationHead]) -> None:
    """Each shift through `adapt`, beside the geometric mean that the files have as `confidence`."""
    found, errors, by_target = defaultdict(list), defaultdict(list), defaultdict(list)
    print("Brier score of the geometric mean; its change by `fit`, and by `fit` and `adapt`")
    for source, head in heads.items():
        for name in targets_of(source, pools):
            target, labels = pools[name], labels_of(pools[name])
            adapted = workflows.adapt(target, source=head, disable_tqdm=True)
            scores = {"the geometric mean": [row["confidence"] for row in target], "fit": head.score(target)}
            scores["fit, adapt"] = adapted.score(target)
            plain, fitted, moved = (np.square(values - labels) for values in scores.values())
            by_target[name].append(moved - plain)
            changes = f"{100 * plain.mean():5.1f}  {bracketed(fitted - plain)}  {bracketed(moved - plain)}"
            print(f"{f'{source[0]}, {source[1]} to {name[1]}':<44}{changes}")
            for title, values in scores.items():
                found[title].append(metrics_of(values, labels))
            for title, estimate in estimates_of(head, adapted, pools[source], target).items():
                errors[title].append(100 * abs(estimate - labels.mean()))
    # A target's rows are the same under each of its sources.
    print("Mean change by `fit` and `adapt`:", bracketed(np.hstack([np.mean(own, 0) for own in by_target.values()])))
    print(f"{'Mean over shifts, in percent':<44}    ECE  Brier  AUROC")
    print(*(line(name, values) for name, values in found.items()), sep="\n")
    print(f"{'Absolute error of the estimated accuracy':<44}   mean   most")
    print(*(line(name, [[np.mean(values), max(values)]]) for name, values in errors.items()), sep="\n")


def with_labels(pools: dict[Pool, Table], heads: dict[Pool, CalibrationHead], draws: int) -> None:
    """Each shift through `recalibrate`."""
    found, gains = defaultdict(list), defaultdict(list)
    for source, head in heads.items():
        own = Table(head.record.held_out)
        for seed in range(draws):
            labelled, judged = draw(len(own), 64, seed)
            corrected = workflows.recalibrate(own.select(labelled), model=copy.deepcopy(head))
            features = head.features_of_rows(own.select(judged))
            gains["64 labels, no shift"].append(gains_of(head, corrected, features, labels_of(own)[judged]))
        for target in map(pools.get, targets_of(source, pools)):
            labels, features = labels_of(target), head.features_of_rows(target)
            for count, seed in [(64, seed) for seed in range(draws)] + [(256, seed) for seed in range(draws // 4)]:
                labelled, judged = draw(len(target), count, seed)
                corrected = workflows.recalibrate(target.select(labelled), model=copy.deepcopy(head))
                confidence = corrected.predict(features[judged])
                found[f"{count} labels: fit, recalibrate"].append(metrics_of(confidence, labels[judged]))
                gains[f"{count} labels"].append(gains_of(head, corrected, features[judged], labels[judged]))
    print(f"{'Mean over shifts, in percent':<44}    ECE  Brier  AUROC")
    print(*(line(name, values) for name, values in found.items()), sep="\n")
    print("The mean gain in Brier score, in full and shrunk; then the percentages of draws that lose over 0.5")
    for name, values in gains.items():
        print(line(name, np.hstack([values, 100 * np.less(values, -0.5)])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=20, help="of the labelled rows, for each shift; 0 for none")
    parser.add_argument("--models", nargs="+", help="by default all")
    args = parser.parse_args()
    logging.getLogger("rapcal_hf").setLevel(logging.ERROR)
    paths = sorted((args.data / "llm_outputs").glob("*__*.jsonl"))
    names = {tuple(path.stem.split("__")): path for path in paths}
    pools = {name: read_table(path) for name, path in names.items() if not args.models or name[0] in args.models}
    heads = {name: workflows.fit(rows, disable_tqdm=True) for name, rows in pools.items()}
    without_labels(pools, heads)
    if args.draws:
        with_labels(pools, heads, args.draws)


if __name__ == "__main__":
    main()
