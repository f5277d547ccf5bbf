"""The labels of a table, checked for training."""

import logging
from collections.abc import Callable

import numpy as np

from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import grade_rows, has_no_answer
from rapcal_hf.tasks.task import DEFAULT_TASK, Task
from rapcal_hf.training.span_rows import with_span_label

logger = logging.getLogger(__name__)


def graded(table: Table, task: Task | None = None, grader: GraderSpec = "default") -> Table:
    """The rows with a `correct` wherever one can be had. The `default` grader is the task's."""
    task = task or Task.named(DEFAULT_TASK)
    found = grade_rows(table, task.grader_for(grader))
    return found.with_rows(with_span_label(row, task) for row in found) if task.lists_spans else found


def with_answers(table: Table) -> Table:
    """The rows that can teach a head. One whose request failed, or was filtered or refused, says nothing."""
    kept = table.select(index for index, row in enumerate(table) if not has_no_answer(row))
    if not kept:
        raise InputError(
            f"{table.source}: every row is flagged as having got no answer, so there is nothing to learn."
        )
    if len(kept) < len(table):
        first = table.where(next(index for index, row in enumerate(table) if has_no_answer(row)))
        logger.warning(
            "Left out %d rows whose flags say that no answer came. The first is %s.", len(table) - len(kept), first
        )
    return kept


def require_labels_or_gold(table: Table) -> None:
    """Fail before any question is answered if no label can come of it."""
    if not any(map(has_label_or_gold, table)):
        raise InputError(
            f"{table.source} has no labels. Its columns are: {', '.join(table.columns)}. Add gold `answers` (or "
            "name their column with --answers-column), or `prediction` with `correct`. Without labels, use "
            "`rapcal adapt`."
        )


def has_label_or_gold(row: Row) -> bool:
    return row.get("correct") is not None or bool(row.get("answers"))


def labelled_positions(
    table: Table, *, counts: Callable[[Row], bool] = lambda row: row.get("correct") is not None
) -> list[int]:
    """The rows that have a label, or whatever else `counts`. The others are counted aloud."""
    require_labels_or_gold(table)
    positions = [index for index, row in enumerate(table) if counts(row)]
    if not positions:
        table.require("prediction", hint="Gold `answers` give a label only with a prediction to grade.")
    if len(positions) < len(table):
        logger.warning("Using %d labelled rows; %d are unlabelled.", len(positions), len(table) - len(positions))
    return positions


def labels_of(table: Table) -> np.ndarray:
    return np.array([row["correct"] for row in table], dtype=float)


def require_both_classes(table: Table) -> None:
    labels = labels_of(table)
    if labels.min() == labels.max():
        found, advice = ("correct", "harder") if labels[0] else ("wrong", "easier")
        raise InputError(
            f"{table.source}: all {len(labels)} training answers are {found}, and a head cannot learn from one "
            f"class. It needs both correct and wrong answers: add more or {advice} questions, and check the gold "
            "`answers` and the grader."
        )


def require_no_stray_labels(table: Table) -> None:
    for index, row in enumerate(table):
        if row.get("prediction") is None and row.get("correct") is not None:
            raise InputError(
                f"{table.where(index)} has `correct` but no `prediction`, and a label belongs to its answer. Add "
                "the `prediction` column, or remove `correct` and give gold `answers`."
            )
