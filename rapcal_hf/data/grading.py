"""Labelling the rows of a table with a grader."""

from collections.abc import Sequence

from tqdm import tqdm

from rapcal_hf.data.table import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.grading import GraderSpec, get_grader, question_text


def can_grade(row: Row) -> bool:
    """Whether a row has gold answers and a prediction. An empty prediction is one, and is wrong."""
    return bool(row.get("answers")) and row.get("prediction") is not None


def grade_rows(rows: Sequence[Row], grader: GraderSpec = "default", *, regrade: bool = False) -> list[Row]:
    """Return copies of the rows with `correct` added wherever it can be graded.

    A given `correct` wins unless `regrade`. A row without gold or without a prediction stays as it is.
    """
    decide = get_grader(grader)
    graded = [dict(row) for row in rows]
    for index, row in enumerate(tqdm(graded, desc="Grading", unit="row", delay=2, leave=False, disable=None)):
        if can_grade(row) and (regrade or row.get("correct") is None):
            try:
                row["correct"] = decide(row["prediction"], row["answers"], question_text(row))
            except InputError as error:
                where = rows.where(index) if isinstance(rows, Table) else f"Row {index + 1}"
                raise InputError(f"{where}: {error}") from error
    return graded
