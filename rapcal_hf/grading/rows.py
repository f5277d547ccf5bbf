"""Labelling the rows of a table with a grader."""

import logging
from collections.abc import Sequence
from typing import overload

from tqdm import tqdm

from rapcal_hf.data.table import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GRADER_NAMES, GraderSpec, get_grader, question_text

logger = logging.getLogger(__name__)


def has_no_answer(row: Row) -> bool:
    """Whether the row's flags say that no answer came: a failed, filtered or refused request, or a tool call.

    Such a row says nothing of what the model knows, so it is neither graded nor learned from.

    >>> has_no_answer({"prediction": "", "flags": ["refused"]}), has_no_answer({"prediction": "", "flags": ["empty"]})
    (True, False)
    """
    flags = set(row.get("flags") or ())
    refused = "refused" in flags and not (row.get("prediction") or "").strip()
    return refused or not flags.isdisjoint(("failed", "filtered", "tool_call"))


def can_grade(row: Row) -> bool:
    """Whether a row has gold answers and a prediction. An empty prediction is one, and is wrong."""
    return bool(row.get("answers")) and row.get("prediction") is not None and not has_no_answer(row)


@overload
def grade_rows(rows: Table, grader: GraderSpec = ..., *, regrade: bool = ...) -> Table: ...
@overload
def grade_rows(rows: Sequence[Row], grader: GraderSpec = ..., *, regrade: bool = ...) -> Sequence[Row]: ...
def grade_rows(rows: Sequence[Row], grader: GraderSpec = "default", *, regrade: bool = False) -> Sequence[Row]:
    """Return copies of the rows with `correct` added wherever it can be graded.

    A given `correct` wins unless `regrade`. A row without gold or without a prediction stays as it is.
    """
    decide = get_grader(grader)
    graded = [dict(row) for row in rows]
    several_lines = []
    for index, row in enumerate(tqdm(graded, desc="Grading", unit="row", delay=2, leave=False, disable=None)):
        if can_grade(row) and (regrade or row.get("correct") is None):
            try:
                row["correct"] = decide(row["prediction"], row["answers"], question_text(row))
            except InputError as error:
                raise InputError(f"{_where(rows, index)}: {error}") from error
            if not row["correct"] and any("\n" in answer.strip() for answer in row["answers"]):
                several_lines.append(index)
    if several_lines and decide.name.partition(":")[0] in GRADER_NAMES:
        logger.warning(
            "%s: a gold answer has several lines and is taken as one answer (%d of these %d rows were graded wrong "
            'against such a one). If each line is right by itself, write them as a list: ["one", "two"].',
            *(_where(rows, several_lines[0]), len(several_lines), len(rows)),
        )
    if unanswered := [
        i for i, row in enumerate(graded) if has_no_answer(row) and row.get("answers") and row.get("correct") is None
    ]:
        logger.warning(
            "Left %s of %s rows unlabelled: they have no answer to judge (failed, filtered, refused or a tool call). "
            "The first is %s.",
            *(f"{len(unanswered):,}", f"{len(rows):,}", _where(rows, unanswered[0])),
        )
    return rows.with_rows(graded) if isinstance(rows, Table) else graded


def _where(rows: Sequence[Row], index: int) -> str:
    return rows.where(index) if isinstance(rows, Table) else f"Row {index + 1}"
