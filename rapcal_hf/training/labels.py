"""The labels of a table, checked for training."""

import logging
from collections.abc import Sequence

import numpy as np

from rapcal_hf.data import Table
from rapcal_hf.data.labels import for_each_row
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.tasks.labelling import has_label_or_gold, with_labels
from rapcal_hf.tasks.task import DEFAULT_TASK, Task
from rapcal_hf.training.span_rows import has_label, is_by_span, with_span_labels

logger = logging.getLogger(__name__)


def graded(table: Table, task: Task | None = None, grader: GraderSpec = "default") -> Table:
    """The rows with a `correct` wherever one can be had. The `default` grader is the task's."""
    task = task or Task.named(DEFAULT_TASK)
    return with_span_labels(table, task, grader) if is_by_span(table) else with_labels(table, task, grader)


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


def require_labels_or_gold(table: Table, task: Task | None = None) -> None:
    """Fail before any question is answered if no label can come of it."""
    if not any(labels_or_gold(table, task or Task.named(DEFAULT_TASK))):
        raise InputError(
            f"{table.source} has no labels. Its columns are: {', '.join(table.columns)}. Add gold `answers` (or "
            "name their column with --answers-column), or `prediction` with `correct`. `--task json` also takes "
            "gold `fields`, and `chat` takes `error_spans`. Without labels, use `rapcal calibrate` or `rapcal adapt`."
        )


def require_usable_grader(grader: GraderSpec, task: Task) -> None:
    if task.has_options and grader != "default":
        raise InputError(
            "A `choice` head learns which option is the gold one, and uses no grader. Leave out --grader."
        )


def labels_or_gold(table: Table, task: Task) -> list[bool]:
    """Whether each row has a label, or will have one once it is answered and graded."""
    return for_each_row(table, lambda row: has_label_or_gold(row, task))


def rows_with_labels_or_gold(table: Table, task: Task) -> Table:
    """Those rows. The others are counted aloud."""
    require_labels_or_gold(table, task)
    return table.select(_counted(labels_or_gold(table, task)))


def labelled_positions(table: Table) -> list[int]:
    """The graded rows that have a label, or whose reply has. The others are counted aloud."""
    if not any(map(has_label, table)):
        require_labels_or_gold(table)
        table.require("prediction", hint="Gold `answers` give a label only with a prediction to grade.")
        table.require("correct", hint="No row could be graded. Give `correct` yourself, or name a --grader.")
    return _counted(list(map(has_label, table)))


def _counted(is_labelled: Sequence[bool]) -> list[int]:
    positions = [index for index, flag in enumerate(is_labelled) if flag]
    if unlabelled := len(is_labelled) - len(positions):
        logger.warning("Using %d labelled rows; %d are unlabelled.", len(positions), unlabelled)
    return positions


def labels_of(table: Table) -> np.ndarray:
    return np.array([row["correct"] for row in table], dtype=float)


def require_both_classes(table: Table) -> None:
    labels = labels_of(table)
    if labels.min() == labels.max() and labels[0] in (0, 1):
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
