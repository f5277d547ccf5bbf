"""Mark predictions right or wrong against gold answers."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from rapcal_hf.data import Data, ReadOptions, Row, Table, like_input, read_table, write_table
from rapcal_hf.data.output import check_output
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.grading import GraderSpec, NamedGrader, get_grader, question_text

logger = logging.getLogger(__name__)


def resolve_grader(spec: GraderSpec = "default") -> NamedGrader:
    """Do as `get_grader` does, and load a model judge for "nli" or "nli:MODEL"."""
    if not isinstance(spec, str) or spec.partition(":")[0] != "nli":
        return get_grader(spec)
    from rapcal_hf.integrations.judge import DEFAULT_MODEL, NLIJudge

    return get_grader(NLIJudge(spec.partition(":")[2] or DEFAULT_MODEL))


def can_grade(row: Row) -> bool:
    """Whether a row has gold answers and a prediction. An empty prediction is one, and is wrong."""
    return bool(row.get("answers")) and row.get("prediction") is not None


def grade_rows(rows: Sequence[Row], grader: GraderSpec = "default", *, regrade: bool = False) -> list[Row]:
    """Return copies of the rows with `correct` added wherever it can be graded.

    A given `correct` wins unless `regrade`. A row without gold or without a prediction stays as it is.
    """
    decide = resolve_grader(grader)
    graded = [dict(row) for row in rows]
    for index, row in enumerate(tqdm(graded, desc="Grading", unit="row", delay=2, leave=False, disable=None)):
        if can_grade(row) and (regrade or row.get("correct") is None):
            try:
                row["correct"] = decide(row["prediction"], row["answers"], question_text(row))
            except InputError as error:
                where = rows.where(index) if isinstance(rows, Table) else f"Row {index + 1}"
                raise InputError(f"{where}: {error}") from error
    return graded


def grade(
    data: Data,
    *,
    grader: GraderSpec = "default",
    regrade: bool = False,
    options: ReadOptions | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Any:
    """Add `correct` from `prediction` and `answers`, and return all rows in the kind of table that came in.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        grader: A grader's name or a function, as for `get_grader`; or "nli" or "nli:MODEL".
        regrade: Replace given labels too. Otherwise they win.
        options: How to read `data`.
        out: A file to write the rows to.
        overwrite: Whether `out` may be the input.
    """
    check_output(out, inputs=data, overwrite=overwrite)
    table = read_table(data, options)
    given = sum(row.get("correct") is not None and not (regrade and can_grade(row)) for row in table)
    if not given and not any(map(can_grade, table)):
        table.require("prediction", hint="Run `rapcal answer` first.")
        table.require("answers", hint="Grading needs gold answers.")
    graded = table.with_rows(
        {**row, "correct": row.get("correct")} for row in grade_rows(table, grader, regrade=regrade)
    )
    unlabelled = [index for index, row in enumerate(graded) if row["correct"] is None]
    if given:
        advice = "" if regrade else " To grade those too, add --regrade."
        logger.info("Kept the given `correct` of %s of %s rows.%s", f"{given:,}", f"{len(table):,}", advice)
    if unlabelled:
        logger.warning(
            "Left %s of %s rows unlabelled, for want of gold answers or a prediction. The first is %s.",
            f"{len(unlabelled):,}",
            f"{len(table):,}",
            table.where(unlabelled[0]),
        )
    if out is not None:
        write_table(graded, out)
    return like_input(graded, data)
