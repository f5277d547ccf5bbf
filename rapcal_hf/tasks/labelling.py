"""Labels for replies and their spans, from whatever a row has: `correct`, annotations or gold."""

import logging

import numpy as np

from rapcal_hf.core.span import Span, span_column
from rapcal_hf.data import Row, Table
from rapcal_hf.data.labels import for_each_row, spans_of, without_labels
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.tasks.annotations import with_annotations
from rapcal_hf.tasks.choosing import scoring_task
from rapcal_hf.tasks.task import DEFAULT_TASK, Task

logger = logging.getLogger(__name__)


def with_labels(rows: Table, task: Task, grader: GraderSpec = "default") -> Table:
    """Copies of the rows with `correct` wherever it can be derived, in their `spans` too."""
    graded = task.graded(rows, grader)
    if not task.lists_spans:
        return graded
    return graded.with_rows(for_each_row(graded, lambda row: _with_span_labels(row, task)))


def with_scored_labels(rows: Table, task: Task) -> Table:
    """The rows as `score` writes them. Short answers stay ungraded, so that `evaluate --grader` decides."""
    return rows if task.name == DEFAULT_TASK else with_labels(rows, task)


def with_exact_labels(rows: Table) -> Table:
    """Scored rows with the labels that are certain: given, annotated, or from gold that needs no grader's guess."""
    task = scoring_task(rows := with_annotations(rows))
    return with_annotations(with_labels(rows, task)) if task.report.exact_gold else rows


def with_evaluation_labels(rows: Table, task: Task, grader: GraderSpec) -> tuple[Table, str | None]:
    """Grade rows from `with_annotations` if none has a label. Also return the grader's name, if one was used."""
    if task.report.gold_labels_spans:
        return with_annotations(with_labels(rows, task, grader)), None
    if any(row.get("correct") is not None for row in rows):
        return rows, None
    rows = with_annotations(with_labels(rows, task, grader))
    if all(row.get("correct") is None for row in rows):
        return rows, None
    name = task.grader_for(grader).name
    logger.info("No row has a `correct`, so the predictions were graded with the grader `%s`.", name)
    return rows, name


def without_old_labels(row: Row, task: Task) -> Row:
    """The row without its `correct` and those of its spans. Gold and `error_spans` stay."""
    spans = {"spans": without_labels(row)["spans"]} if task.lists_spans and row.get("spans") else {}
    return {**row, **spans, "correct": None}


def has_label_or_gold(row: Row, task: Task) -> bool:
    """Whether the row has a label, or will have one once it is answered and graded."""
    if row.get("correct") is not None or task.has_gold(row):
        return True
    return task.lists_spans and any(span.get("correct") is not None for span in spans_of(row) or ())


def span_labels(table: Table, task: Task) -> np.ndarray:
    """1 or 0 for each span of each graded reply, and NaN for a span whose label is unknown."""
    return np.array([span.correct for row in table for span in task.spans_in(row)], dtype=float)


def _with_span_labels(row: Row, task: Task) -> Row:
    reply = row.get("prediction")
    if reply is None or has_no_answer(row) or not has_label_or_gold(row, task):
        return row
    entries = spans_of(row) or span_column(task.spans(task.shown(without_labels(row)), reply))
    labels = task.span_labels(row, [Span.of_column(entry, reply) for entry in entries])
    pairs = zip(entries, labels, strict=True)
    row = {**row, "spans": [entry if label is None else {**entry, "correct": label} for entry, label in pairs]}
    if row.get("correct") is None and (False in labels or None not in labels):
        row["correct"] = False not in labels
    return row
