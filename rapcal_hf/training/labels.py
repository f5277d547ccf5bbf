"""The labels of a table, checked for training."""

import logging
from collections.abc import Sequence

import numpy as np

from rapcal_hf.data import Row, Table, labels
from rapcal_hf.errors import InputError
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import has_label_or_gold

logger = logging.getLogger(__name__)
# From fewer rows, a head learns little but their mean confidence, and that badly. Spans of a reply count as one.
FEWEST_TO_ADAPT = 20


def has_label(row: Row, task: Task) -> bool:
    """Whether a graded reply, or any of its spans, is labelled."""
    return row.get("correct") is not None or any(span.correct is not None for span in task.spans_in(row))


def without_labels(table: Table) -> Table:
    return table.with_rows(map(labels.without_labels, table))


def untrainable_positions(table: Table) -> set[int]:
    """Those of the rows that have no answer, or that a server could not score."""
    # Where no row has probabilities, the head does not read them.
    unread = {"unscored", *(("no_logprobs", "placeholder_probs") if "token_probs" in table.columns else ())}
    return {i for i, row in enumerate(table) if has_no_answer(row) or unread.intersection(row.get("flags") or ())}


def with_answers(table: Table) -> Table:
    """The rows that can train a head."""
    failed = untrainable_positions(table)
    if len(failed) == len(table):
        raise InputError(f"{table.source}: every row is flagged as unanswered or unscored, so none can train a head.")
    if failed:
        first = table.where(min(failed))
        logger.warning(
            "Left out %d rows that are flagged as unanswered or unscored. The first is %s.", len(failed), first
        )
    return table.select(index for index in range(len(table)) if index not in failed)


def require_enough_to_adapt(table: Table, cap: int | None = None, counted: str = "usable rows") -> None:
    """Reject too few rows, or a `cap` on the teachers that leaves too few."""
    needed = f"Adapting needs at least {FEWEST_TO_ADAPT} rows, and a few hundred are best."
    if len(table) < FEWEST_TO_ADAPT:
        raise InputError(f"{table.source} has too few {counted}: {len(table)}. {needed}")
    if cap is not None and cap < FEWEST_TO_ADAPT:
        raise InputError(f"--teacher-max-rows (in Python, max_rows) is {cap}. {needed}")


def labels_or_gold(table: Table, task: Task) -> list[bool]:
    """Whether each row has a label, or will have one once it is answered and graded."""
    return labels.for_each_row(table, lambda row: has_label_or_gold(row, task))


def require_labels_or_gold(table: Table, task: Task) -> None:
    """Fail before any question is answered if no row can get a label."""
    if not any(labels_or_gold(table, task)):
        raise InputError(
            f"{table.source} has no labels. Its columns are: {', '.join(table.columns)}. Add gold `answers` (or "
            "name their column with --answers-column; in Python, in ReadOptions), or `prediction` with `correct`. The "
            "task `json` also takes gold `fields`, and `chat` takes `error_spans`. Without labels, use `rapcal "
            "calibrate` or `rapcal adapt`."
        )


def labelled_positions(table: Table, task: Task) -> list[int]:
    """The positions of the graded replies that have a label."""
    is_labelled = [has_label(row, task) for row in table]
    if not any(is_labelled):
        require_labels_or_gold(table, task)
        table.require("prediction", hint="Gold `answers` give a label only with a prediction to grade.")
        table.require("correct", hint="No row could be graded. Give `correct` yourself, or name another grader.")
    return counted_positions(is_labelled)


def counted_positions(is_labelled: Sequence[bool]) -> list[int]:
    """The positions of the labelled rows. A warning counts the others."""
    positions = [index for index, flag in enumerate(is_labelled) if flag]
    if unlabelled := len(is_labelled) - len(positions):
        logger.warning("Using %d labelled rows; %d are unlabelled.", len(positions), unlabelled)
    return positions


def labels_of(table: Table) -> np.ndarray:
    return np.array([row["correct"] for row in table], dtype=float)


def require_both_classes(found: np.ndarray, source: str) -> None:
    if found.min() == found.max() and found[0] in (0, 1):
        kind, advice = ("correct", "harder") if found[0] else ("wrong", "easier")
        raise InputError(
            f"{source}: all {len(found)} training answers are {kind}, and a head cannot learn from one class. It "
            f"needs both correct and wrong answers: add more or {advice} questions, and check the gold `answers` and "
            "the grader."
        )
