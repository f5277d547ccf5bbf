"""Label predictions by comparing them with gold answers."""

import logging
import os
from collections.abc import Sequence
from functools import partial

from rapcal_hf.data import Data, ReadOptions, Row, Table, like_input, read_table
from rapcal_hf.data.output import Origin, check_output, table_output
from rapcal_hf.data.reading import Rows
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import task_in, warn_of_another_task
from rapcal_hf.tasks.labelling import with_labels, without_old_labels

logger = logging.getLogger(__name__)


def grade(
    data: Data,
    *,
    grader: GraderSpec = "default",
    regrade: bool = False,
    task: str | None = None,
    choices: Sequence[str] | None = None,
    schema: object = None,
    options: ReadOptions | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Rows:
    """Add `correct` from `prediction` and `answers`, and return all rows in the same type of table as `data`.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        grader: A grader's name or a function, as for `get_grader`.
        regrade: Replace existing labels too. Otherwise they are kept.
        task: The task, by default `short`. Others read more kinds of gold, and label `spans` too.
        choices: The options of rows that have none of their own, for the task `choice`.
        schema: The JSON Schema of rows that have none of their own, for the task `json`.
        options: How to read `data`.
        out: A file to write the rows to.
        force: Whether `out` may be an input, or hold labels that the input lacks.

    Raises:
        InputError: If no row has both gold answers and a prediction, or another run is writing `out`.

    >>> [row["correct"] for row in grade([{"prediction": "1/2", "answers": ["0.5"]}])]
    [True]
    """
    check_output(out, inputs=data, force=force)
    asked = task_in({"task": task, "choices": choices, "schema": schema})
    table, label = read_table(data, options), partial(with_labels, task=asked, grader=grader)
    origin = Origin(f"grade {regrade} {options}", [table, schema], lambda: [table], label)
    with table_output(out, origin, force=force) as output:
        graded = _graded(table, asked, grader, regrade)
        if output is not None:
            output.write(graded)
    return like_input(graded, data)


def _graded(table: Table, task: Task, grader: GraderSpec, regrade: bool) -> Table:
    warn_of_another_task(table, task)
    task.check(table)
    if regrade:
        table = table.with_rows(without_old_labels(row, task) if _can_grade(row, task) else row for row in table)
    given = sum(row.get("correct") is not None for row in table)
    graded = table.with_rows({**row, "correct": row.get("correct")} for row in with_labels(table, task, grader))
    if all(row["correct"] is None and not _can_grade(row, task) for row in graded):
        table.require("prediction", hint="Run `rapcal answer` first.")
        table.require("answers", hint="Grading needs gold answers.")
    # The task has already reported rows without an answer, and those that it cannot read.
    unlabelled = [
        index
        for index, row in enumerate(graded)
        if row["correct"] is None and not has_no_answer(row) and not _can_grade(row, task)
    ]
    if given:
        advice = "" if regrade else " To grade those too, add --regrade."
        logger.info("Kept the given `correct` of %s of %s rows.%s", f"{given:,}", f"{len(table):,}", advice)
    if unlabelled:
        logger.warning(
            "Left %s of %s rows unlabelled, because they lack gold answers or a prediction. The first is %s.",
            f"{len(unlabelled):,}",
            f"{len(table):,}",
            table.where(unlabelled[0]),
        )
    return graded


def _can_grade(row: Row, task: Task) -> bool:
    return task.has_gold(row) and row.get("prediction") is not None and not has_no_answer(row)
