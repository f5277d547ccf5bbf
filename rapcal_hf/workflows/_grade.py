"""Mark predictions right or wrong against gold answers."""

import logging
import os

from rapcal_hf.data import Data, ReadOptions, like_input, read_table, write_table
from rapcal_hf.data.journal import claim
from rapcal_hf.data.output import check_output
from rapcal_hf.data.reading import Rows
from rapcal_hf.data.table import Table
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import can_grade, grade_rows, has_no_answer

logger = logging.getLogger(__name__)


def grade(
    data: Data,
    *,
    grader: GraderSpec = "default",
    regrade: bool = False,
    options: ReadOptions | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Rows:
    """Add `correct` from `prediction` and `answers`, and return all rows in the kind of table that came in.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        grader: A grader's name or a function, as for `get_grader`.
        regrade: Replace given labels too. Otherwise they win.
        options: How to read `data`.
        out: A file to write the rows to.
        force: Whether `out` may be the input.

    Raises:
        InputError: If no row has both gold answers and a prediction, or another run is writing `out`.

    >>> [row["correct"] for row in grade([{"prediction": "1/2", "answers": ["0.5"]}])]
    [True]
    """
    check_output(out, inputs=data, force=force)
    with claim(out):
        graded = _graded(read_table(data, options), grader, regrade)
        if out is not None:
            write_table(graded, out)
    return like_input(graded, data)


def _graded(table: Table, grader: GraderSpec, regrade: bool) -> Table:
    given = sum(row.get("correct") is not None and not (regrade and can_grade(row)) for row in table)
    if not given and not any(map(can_grade, table)):
        table.require("prediction", hint="Run `rapcal answer` first.")
        table.require("answers", hint="Grading needs gold answers.")
    graded = table.with_rows(
        {**row, "correct": row.get("correct")} for row in grade_rows(table, grader, regrade=regrade)
    )
    # `grade_rows` has counted those without an answer.
    unlabelled = [index for index, row in enumerate(graded) if row["correct"] is None and not has_no_answer(row)]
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
    return graded
