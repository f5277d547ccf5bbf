"""Labelling the rows of a table with a grader."""

import logging
from collections.abc import Sequence
from typing import overload

from tqdm import tqdm

from rapcal_hf.data.gold import choices_of
from rapcal_hf.data.table import Row, Table, where
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec, get_grader, question_text
from rapcal_hf.grading.readings import Case, Locate
from rapcal_hf.grading.suitability import suitability_warnings

logger = logging.getLogger(__name__)
_UNREADABLE = 'a number such as "1.000" may have two values, or the answer is in words that the rules cannot read'


def has_no_answer(row: Row) -> bool:
    """Whether the row's flags say that no answer came: a failed, filtered or refused request, or a tool call.

    Such a row says nothing of what the model knows, so it is neither graded nor learned from.
    """
    flags = set(row.get("flags") or ())
    refused = "refused" in flags and not (row.get("prediction") or "").strip()
    return refused or not flags.isdisjoint(("failed", "filtered", "tool_call"))


def awaits_label(row: Row) -> bool:
    """Whether a row has an answer and no `correct`."""
    return row.get("correct") is None and row.get("prediction") is not None and not has_no_answer(row)


def can_grade(row: Row) -> bool:
    """Whether a row has gold answers and a prediction. An empty prediction is one, and is wrong."""
    return bool(row.get("answers")) and row.get("prediction") is not None and not has_no_answer(row)


@overload
def grade_rows(
    rows: Table, grader: GraderSpec = ..., *, regrade: bool = ..., long_replies: bool = ..., locate: Locate = ...
) -> Table: ...
@overload
def grade_rows(
    rows: Sequence[Row],
    grader: GraderSpec = ...,
    *,
    regrade: bool = ...,
    long_replies: bool = ...,
    locate: Locate = ...,
) -> Sequence[Row]: ...
def grade_rows(
    rows: Sequence[Row],
    grader: GraderSpec = "default",
    *,
    regrade: bool = False,
    long_replies: bool = False,
    locate: Locate = str,
) -> Sequence[Row]:
    """Return copies of the rows with `correct` added wherever it can be graded.

    A row without gold answers, without a prediction or with no answer to judge stays as it is. One that the
    rules cannot read for certain gets None. Warnings count the last two kinds, and say if a built-in grader does not
    suit the answers.

    Args:
        rows: Rows with `prediction` and `answers`. A `Table` comes back as a `Table`, and anything else as a list.
        grader: As for `get_grader`. To warn only once over several calls, pass what that returns.
        regrade: Replace a given `correct` too. Otherwise it wins.
        long_replies: Whether the gold is meant to be found in long replies, which then get no warning.
        locate: Finds the part of a prediction to grade, if that is not all of it.

    Raises:
        InputError: If the grader fails on a row, which is named.

    >>> grade_rows([{"prediction": "twelve", "answers": ["12"]}])
    [{'prediction': 'twelve', 'answers': ['12'], 'correct': True}]
    """
    decide = get_grader(grader)
    copies = [dict(row) for row in rows]
    due = [index for index, row in enumerate(rows) if can_grade(row) and (regrade or row.get("correct") is None)]
    for index in tqdm(due, desc="Grading", unit="row", delay=2, leave=False, disable=None):
        row = copies[index]
        choices = list(choices_of(row).values())
        try:
            row["correct"] = decide.label(Case(row["prediction"], row["answers"], question_text(row), choices), locate)
        except InputError as error:
            raise InputError(f"{where(rows, index)}: {error}") from error
    warn_of_unreadable(rows, [index for index in due if copies[index]["correct"] is None])
    graded = {index: {**copies[index], "prediction": locate(copies[index]["prediction"]) or ""} for index in due}
    for warning, found in suitability_warnings(decide.name, graded, long_replies=long_replies).items():
        if warning not in decide.warned:
            decide.warned.add(warning)
            logger.warning("%s: %s (%s of these %s rows.)", where(rows, found[0]), warning, len(found), len(due))
    unlabelled = (index for index, row in enumerate(copies) if row.get("answers") and row.get("correct") is None)
    if unanswered := [index for index in unlabelled if has_no_answer(rows[index])]:
        logger.warning(
            "Left %s of %s rows unlabelled: they have no answer to judge (failed, filtered, refused or a tool call). "
            "The first is %s.",
            *(f"{len(unanswered):,}", f"{len(rows):,}", where(rows, unanswered[0])),
        )
    return rows.with_rows(copies) if isinstance(rows, Table) else copies


def warn_of_unreadable(rows: Sequence[Row], positions: Sequence[int], reason: str = _UNREADABLE) -> None:
    """Count the rows that were left without a label, for which a guess would have been wrong too often."""
    if positions:
        logger.warning(
            "Left %s of %s rows ungraded: %s. The first is %s. Give their `correct` yourself.",
            *(f"{len(positions):,}", f"{len(rows):,}", reason, where(rows, positions[0])),
        )
