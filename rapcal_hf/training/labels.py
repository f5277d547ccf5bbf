"""The labels of a table, checked for training."""

import logging

import numpy as np

from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.rows import grade_rows

logger = logging.getLogger(__name__)


def graded(table: Table) -> Table:
    return table.with_rows(grade_rows(table))


def require_labels_or_gold(table: Table) -> None:
    """Fail before any question is answered if no label can come of it."""
    if not any(row.get("correct") is not None or row.get("answers") for row in table):
        raise InputError(
            f"{table.source} has no labels. Its columns are: {', '.join(table.columns)}. Add gold `answers` (or "
            "name their column with --answers-column), or `prediction` with `correct`. Without labels, use "
            "`rapcal adapt`."
        )


def labelled_positions(table: Table, *, gold_counts: bool = False) -> list[int]:
    """The rows that have a label or, with `gold_counts`, can get one. The others are counted aloud."""
    require_labels_or_gold(table)
    positions = [
        index
        for index, row in enumerate(table)
        if row.get("correct") is not None or (gold_counts and row.get("answers"))
    ]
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
