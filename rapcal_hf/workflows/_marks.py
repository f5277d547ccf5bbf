"""The labels of scored rows, in whichever column they come: `correct`, `spans`, `error_spans` or gold."""

import logging
from collections.abc import Callable
from dataclasses import fields

from rapcal_hf.data import Row, Table
from rapcal_hf.data.gold import choices_of
from rapcal_hf.data.labels import error_spans_of, for_each_row, spans_of, structure_of
from rapcal_hf.data.plain import BadValue
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.spans import scored_spans, span_unit
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.tasks import Span, Task
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.tasks.task import DEFAULT_TASK

logger = logging.getLogger(__name__)
_SPAN_KEYS = {field.name for field in fields(Span)}


def with_marks(table: Table) -> Table:
    """Return the rows with their `spans` parsed, and `correct` in a reply and its spans wherever marks imply it."""
    if all(row.get("spans") is None and row.get("error_spans") is None for row in table):
        return table
    spans = _parsed(table, "spans", spans_of, _is_judged_span)
    errors = _parsed(table, "error_spans", error_spans_of, lambda entry: {"start", "end"} <= set(entry))
    # The task `chat` says what marks mean. It is shown no gold, so that it grades nothing.
    chat, marked = Task.named("chat"), []
    marks = table.with_rows(
        {"prediction": row.get("prediction"), "correct": row.get("correct"), "spans": own, "error_spans": wrong}
        for row, own, wrong in zip(table, spans, errors, strict=True)
    )
    for row, found in zip(table, chat.graded(marks), strict=True):
        if entries := found["spans"]:
            labels = chat.span_labels(found, [Span.of_column(entry, row["prediction"]) for entry in entries])
            found["spans"] = [{**entry, "correct": label} for entry, label in zip(entries, labels, strict=True)]
        marked.append(
            {**row, **{column: value for column, value in found.items() if column in row or value is not None}}
        )
    return table.with_rows(marked)


def answered_rows(table: Table) -> Table:
    """Leave out, and count, the rows of a log that have neither an answer nor a confidence."""
    kept = [index for index, row in enumerate(table) if row.get("confidence") is not None or not has_no_answer(row)]
    if not kept:
        raise InputError(f"No row of {table.source} has an answer to judge: see their `flags`.")
    if len(kept) == len(table):
        return table
    logger.warning(
        "Left out %s of %s rows that have no answer to judge, such as a failed request or a tool call.",
        *(f"{len(table) - len(kept):,}", f"{len(table):,}"),
    )
    return table.select(kept)


def scoring_task(table: Table) -> str:
    """The task that wrote the scores of these rows of `with_marks`, as the columns that it alone writes show."""
    if (weighed := [row for row in table if row.get("choice_probs") is not None]) and all(map(_is_choice, weighed)):
        return "choice"
    if not any(map(scored_spans, table)):
        return DEFAULT_TASK
    return {"field": "json", "answer": "reasoning", "sentence": "chat"}[span_unit(table)]


def with_gold_labels(table: Table, task: str, grader: GraderSpec = "default") -> Table:
    """Label from their gold, as the task does, the rows that have a prediction. Given labels win."""
    return with_marks(with_labels(table, Task.named(task), grader))


def with_true_labels(table: Table) -> Table:
    """The answered rows with their marks, and with the labels that gold gives exactly, without a grader's guess."""
    table = with_marks(answered_rows(table))
    return with_gold_labels(table, task) if (task := scoring_task(table)) in ("choice", "json") else table


def _is_choice(row: Row) -> bool:
    options = choices_of(row).values()
    return bool(options and (row.get("scored_by") or row.get("prediction") in (None, *options)))


def _is_judged_span(entry: Row) -> bool:
    """Other tools' spans, such as named entities, have a `confidence` too, but keys of their own beside it."""
    return entry.keys() <= _SPAN_KEYS and not entry.keys().isdisjoint(("confidence", "correct"))


def _parsed(
    table: Table, column: str, parse: Callable[[Row], list[Row] | None], is_ours: Callable[[Row], object]
) -> list[list[Row] | None]:
    """Each row's entries. A column of this name that holds something else is the user's own, and gives none."""

    def has_ours(row: Row) -> bool:
        try:
            value = structure_of(row, column)
        except BadValue:
            return False
        entries = value if isinstance(value, list) else [value]
        return any(isinstance(entry, dict) and is_ours(entry) for entry in entries)

    try:
        return for_each_row(table, parse)
    except InputError as error:
        if any(map(has_ours, table)):
            raise InputError(f"{error} If the column means something else, rename it.") from error
        logger.warning("The column `%s` is left unused. %s", column, error)
        return [None] * len(table)
