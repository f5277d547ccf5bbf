"""Mark predictions right or wrong against gold answers."""

import logging
import os
from typing import Any

from rapcal_hf.data import Data, ReadOptions, like_input, read_table, write_table
from rapcal_hf.data.output import check_output
from rapcal_hf.grading.graders import GraderSpec, NamedGrader, get_grader
from rapcal_hf.grading.rows import can_grade, grade_rows

logger = logging.getLogger(__name__)


def resolve_grader(spec: GraderSpec = "default") -> NamedGrader:
    """Do as `get_grader` does, and load a model judge for "nli" or "nli:MODEL"."""
    if not isinstance(spec, str) or spec.partition(":")[0] != "nli":
        return get_grader(spec)
    from rapcal_hf.grading.nli import DEFAULT_MODEL, NLIJudge

    return get_grader(NLIJudge(spec.partition(":")[2] or DEFAULT_MODEL))


def grade(
    data: Data,
    *,
    grader: GraderSpec = "default",
    regrade: bool = False,
    options: ReadOptions | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Any:
    """Add `correct` from `prediction` and `answers`, and return all rows in the kind of table that came in.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        grader: A grader's name or a function, as for `get_grader`; or "nli" or "nli:MODEL".
        regrade: Replace given labels too. Otherwise they win.
        options: How to read `data`.
        out: A file to write the rows to.
        force: Whether `out` may be the input.
    """
    check_output(out, inputs=data, force=force)
    table = read_table(data, options)
    given = sum(row.get("correct") is not None and not (regrade and can_grade(row)) for row in table)
    if not given and not any(map(can_grade, table)):
        table.require("prediction", hint="Run `rapcal answer` first.")
        table.require("answers", hint="Grading needs gold answers.")
    graded = table.with_rows(
        {**row, "correct": row.get("correct")} for row in grade_rows(table, resolve_grader(grader), regrade=regrade)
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
