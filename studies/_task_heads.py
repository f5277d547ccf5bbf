"""What the studies of the `json` and `reasoning` tasks share: their samples, their heads and their tables."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

from rapcal_hf import CalibrationHead
from rapcal_hf.benchmark.results import Record, markdown_table
from rapcal_hf.data import Row, Table
from rapcal_hf.data.splits import fold_ids, group_of
from rapcal_hf.evaluation import calibration_metrics, ece_noise_floor
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.workflows import fit
from studies._cached_model import CachedModel


def drawn(rows: Table, count: int) -> Table:
    """The rows of `count` groups, or else ids, chosen by hash so that a smaller sample is a prefix of a larger one."""
    rows.require("id")
    keys = [hashlib.sha256(str(group_of(row) or row["id"]).encode()).digest() for row in rows]
    kept = set(sorted(set(keys))[:count])
    return rows.select(sorted((index for index, key in enumerate(keys) if key in kept), key=keys.__getitem__))


def fitted(model: CachedModel, rows: Table, *, expect_shift: bool = False) -> CalibrationHead:
    """A head without the encoder, on all of these rows. `calibrate` fits its first one with `expect_shift`."""
    scorer = model.scorer()
    fit(
        rows, model=scorer, held_out=0, encoder=False, expect_shift=expect_shift, save_strategy="no", disable_tqdm=True
    )
    return scorer.head


def scored(model: CachedModel, head: CalibrationHead | None, rows: Table) -> Table:
    """The rows answered, scored and graded."""
    scorer = model.scorer(head)
    return with_labels(rows.with_rows(scorer.score_rows(rows)), scorer.task)


def cross_fitted(
    model: CachedModel, rows: Table, n_folds: int, train: Callable[[CachedModel, Table], CalibrationHead] = fitted
) -> Table:
    """Each row as scored by a head that was fitted without its fold."""
    folds = fold_ids(rows, n_folds).tolist()
    found: dict[int, Row] = {}
    for fold in set(folds):
        own, others = (
            [index for index, its in enumerate(folds) if (its == fold) is wanted] for wanted in (True, False)
        )
        found.update(zip(own, scored(model, train(model, rows.select(others)), rows.select(own)), strict=True))
    return rows.with_rows(found[index] for index in range(len(rows)))


def metrics_of(judged: Sequence[Row], column: str = "confidence") -> Record:
    """The metrics of a score in rows or spans that have `correct`, with the ECE of sampling noise alone."""
    scores = [item[column] for item in judged]
    metrics = calibration_metrics(scores, [item["correct"] for item in judged])
    return {**metrics, "ece_floor": ece_noise_floor(scores)["mean"]}


def metrics_of_replies(rows: Sequence[Row], column: str, task: Task) -> Record:
    """`metrics_of`, where every score gives an invalid reply 0, as a head does by rule."""
    return metrics_of([{**row, column: 0.0} if task.is_void(row) else row for row in rows], column)


def table_by_set(records: Sequence[Mapping[str, object]]) -> str:
    """ECE / Brier / AUROC in percent, with a row for each `score` and a column for each `set`."""

    def percent(value: object) -> str:
        return f"{100 * value:.1f}" if isinstance(value, float) else "-"

    sets = {
        record["set"]: f"{record['set']} ({record['n']}, {percent(record['accuracy'])}% correct)" for record in records
    }
    cells = {
        (record["score"], record["set"]): " / ".join(percent(record[name]) for name in ("ece", "brier", "auroc"))
        for record in records
    }
    scores = dict.fromkeys(record["score"] for record in records)
    lines = ([str(score), *(cells.get((score, name), "") for name in sets)] for score in scores)
    return markdown_table(["ECE / Brier / AUROC", *sets.values()], lines)
