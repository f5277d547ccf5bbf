"""A reply's label and those of its spans, each completed from the other."""

from rapcal_hf.core.span import Span, span_column
from rapcal_hf.data import Row, Table
from rapcal_hf.data.labels import for_each_row, spans_of, without_labels
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.tasks.task import DEFAULT_TASK, Task


def with_labels(rows: Table, task: Task, grader: GraderSpec = "default") -> Table:
    """Copies of the rows with `correct` wherever it can be had, in their `spans` too."""
    graded = task.graded(rows, grader)
    if not task.lists_spans:
        return graded
    return graded.with_rows(for_each_row(graded, lambda row: _with_span_labels(row, task)))


def with_scored_labels(rows: Table, task: Task) -> Table:
    """The rows as `score` writes them. Short answers stay ungraded, so that `evaluate --grader` decides."""
    return rows if task.name == DEFAULT_TASK else with_labels(rows, task)


def has_label_or_gold(row: Row, task: Task) -> bool:
    """Whether the row has a label, or will have one once it is answered and graded."""
    if row.get("correct") is not None or task.has_gold(row):
        return True
    return task.lists_spans and any(span.get("correct") is not None for span in spans_of(row) or ())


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
