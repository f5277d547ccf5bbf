"""Labelling the rows of a table with a grader."""

import logging
from collections.abc import Sequence

from tqdm import tqdm

from rapcal_hf.data.table import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GRADER_NAMES, GraderSpec, get_grader, question_text

logger = logging.getLogger(__name__)


def can_grade(row: Row) -> bool:
    """Whether a row has gold answers and a prediction. An empty prediction is one, and is wrong."""
    return bool(row.get("answers")) and row.get("prediction") is not None


def grade_rows(rows: Sequence[Row], grader: GraderSpec = "default", *, regrade: bool = False) -> list[Row]:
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
    return graded


def _where(rows: Sequence[Row], index: int) -> str:
    return rows.where(index) if isinstance(rows, Table) else f"Row {index + 1}"
