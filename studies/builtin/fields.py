"""Train `builtin:json`, cross-validate its features by schema, or measure a head on the test sets.

python -m studies.builtin.fields train DATA --cache-dir cache --out rapcal_hf/builtin/json
python -m studies.builtin.fields validate DATA --cache-dir cache
python -m studies.builtin.fields measure DATA --cache-dir cache [--model HEAD]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from rapcal_hf import CalibrationHead, workflows
from rapcal_hf.core.keys import Key
from rapcal_hf.data import Row
from rapcal_hf.grading import encoder
from rapcal_hf.heads.config import HeadConfig, stored_reader
from rapcal_hf.readers.fields import locator
from rapcal_hf.tasks import Task
from studies.builtin import field_sets
from studies.builtin.cache import Passes, remember_passes

_READER = {
    "type": "fields",
    "config": {
        "model": encoder.DEFAULT_ENCODER,
        "revision": encoder.DEFAULT_REVISION,
        "locator_model": locator.DEFAULT_LOCATOR,
        "locator_revision": locator.DEFAULT_REVISION,
    },
}
_LICENCES = {"Model-written documents": "Apache-2.0", "SNIPS": "CC0-1.0", "BFCL": "Apache-2.0"}
_FOLDS = 5


def trained(sets: dict[str, list[Row]]) -> CalibrationHead:
    """A head that is fitted on all of these rows."""
    config = HeadConfig(reads="prediction", statistics=(), task="json", readers=(stored_reader(_READER),))
    rows = [row for own in sets.values() for row in own]
    head = CalibrationHead(config)
    workflows.fit(rows, model=head, held_out=0, disable_tqdm=True, logging_strategy="no")
    datasets = [{"name": name, "license": _LICENCES[name], "rows": len(own)} for name, own in sets.items()]
    head.config.training |= {"datasets": datasets, "domains": []}
    head.record.seen.clear()  # No user's rows are among them.
    return head


def judged_fields(head: CalibrationHead | str, rows: Sequence[Row]) -> np.ndarray:
    """The label and the confidence of each field. A reply that is not JSON has none."""
    task = Task.named("json")
    found: list[tuple[bool | None, float | None]] = []
    for row in workflows.score(list(rows), model=head):
        spans = task.spans_in(row) if task.fields(row, row["prediction"]) else []
        found += zip(task.span_labels(row, spans), (span.confidence for span in spans), strict=True)
    return np.array([pair for pair in found if pair[0] is not None], dtype=float)


def table(results: dict[str, np.ndarray]) -> str:
    """Each set's metrics, in percent."""
    lines = ["| set | wrong fields | below 0.5 | right fields | above 0.5 | AUROC |", "| --- " * 6 + "|"]
    for name, (labels, confidences) in ((name, pairs.T) for name, pairs in results.items()):
        wrong, right = confidences[labels == 0], confidences[labels == 1]
        cells = [f"{len(wrong):,}", f"{100 * np.mean(wrong < 0.5):.1f}", f"{len(right):,}"]
        cells += [f"{100 * np.mean(right > 0.5):.1f}", f"{100 * roc_auc_score(labels, confidences):.1f}"]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def cross_validated(sets: dict[str, list[Row]]) -> dict[str, np.ndarray]:
    """Each training set's fields, as judged by heads that were fitted without their schemas."""
    schemas = sorted({row["group"] for rows in sets.values() for row in rows})
    found: dict[str, list[np.ndarray]] = {name: [] for name in sets}
    for left_out in (schemas[fold::_FOLDS] for fold in range(_FOLDS)):
        head = trained({name: [row for row in rows if row["group"] not in left_out] for name, rows in sets.items()})
        for name, rows in sets.items():
            if own := [row for row in rows if row["group"] in left_out]:
                found[name].append(judged_fields(head, own))
    return {name: np.vstack(own) for name, own in found.items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("train", "validate", "measure"))
    parser.add_argument("data_dir", type=Path, help="the folder with extraction/ and tools/")
    parser.add_argument("--cache-dir", type=Path, required=True, help="keeps the models' work between runs")
    parser.add_argument("--out", type=Path, default="builtin-json", help="the folder that `train` writes")
    parser.add_argument("--model", default="builtin:json", help="the head that `measure` reads")
    args = parser.parse_args(argv)
    remember_passes(passes := args.cache_dir / "passes")
    key = Key("locator", [locator.DEFAULT_LOCATOR, locator.DEFAULT_REVISION])
    locator.open_locator().memory = Passes(passes, key)  # type: ignore[assignment]
    if args.step == "measure":
        sets = field_sets.held_out_rows(args.data_dir, args.cache_dir)
        results = {name: judged_fields(args.model, rows) for name, rows in sets.items()}
        print(table({**results, "all": np.vstack(list(results.values()))}))
    elif args.step == "validate":
        print(table(cross_validated(field_sets.training_rows(args.data_dir, args.cache_dir))))
    else:
        trained(field_sets.training_rows(args.data_dir, args.cache_dir)).save_pretrained(args.out)


if __name__ == "__main__":
    main()
