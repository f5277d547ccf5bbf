"""Heads learn from spans. A task that cuts replies gets one row a span for training, and one a reply back.

A span's row is its reply's, with the span's own `correct` and `confidence`. The rows of other tasks stay as they are.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rapcal_hf.data import Row, Table
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.splits import SEEN
from rapcal_hf.data.table import without_columns
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import with_labels

if TYPE_CHECKING:
    from rapcal_hf.heads.head import CalibrationHead

# In a span's row: its place in `spans`, and the label and the confidence of its whole reply.
_NUMBER, REPLY_CORRECT, REPLY_CONFIDENCE = "span_number", "reply_correct", "reply_confidence"


def by_span(replies: Table, task: Task) -> Table:
    """One row for each of the `spans` of each row, with its share of any confidence."""
    if not task.lists_spans:
        return replies
    places = [(index, number) for index, row in enumerate(replies) for number in range(len(row["spans"]))]
    return replies.select(index for index, _ in places).with_rows(
        _span_row(replies[index], number) for index, number in places
    )


def with_span_labels(spans: Table, task: Task, grader: GraderSpec) -> Table:
    """The rows with a `correct` that speaks of their span. Each reply is graded once, and not again later."""
    due = [part for part in replies_in(spans) if REPLY_CORRECT not in spans[part.start]]
    rows = list(spans)
    for part, reply in zip(due, with_labels(spans.select(part.start for part in due), task, grader), strict=True):
        for index, span in zip(part, reply["spans"], strict=True):
            labels = {"spans": reply["spans"], "correct": span.get("correct"), REPLY_CORRECT: reply.get("correct")}
            rows[index] = {**rows[index], **labels}
    return spans.with_rows(rows)


def has_label(row: Row) -> bool:
    """Whether the row, or any part of the reply that its span belongs to, is labelled."""
    if REPLY_CORRECT not in row:
        return row.get("correct") is not None
    return row[REPLY_CORRECT] is not None or any(span.get("correct") is not None for span in row["spans"])


def is_by_span(rows: Table) -> bool:
    return any(_NUMBER in row for row in rows[:1])


def replies_in(spans: Table) -> list[range]:
    """The positions of each reply of which every span is there."""
    found = []
    for start in (index for index, row in enumerate(spans) if not row[_NUMBER]):
        part, own = range(start, start + len(spans[start]["spans"])), spans[start]["spans"]
        if [(row[_NUMBER], row["spans"]) for row in spans.rows[start : part.stop]] == [
            (n, own) for n in range(len(own))
        ]:
            found.append(part)
    return found


def one_a_reply(spans: Table) -> Table:
    """The row of each reply's first span."""
    return spans.select(index for index, row in enumerate(spans) if not row.get(_NUMBER))


def by_reply(spans: Table, head: "CalibrationHead", confidences: Iterable[float]) -> Table:
    """The replies of which every span is there, with these confidences that `head` has in their spans."""
    pairs = zip(spans, confidences, strict=True)
    scored = spans.with_rows({**row, "confidence": 0.0 if head.task.is_void(row) else float(c)} for row, c in pairs)
    if not head.task.lists_spans:
        return scored
    parts = replies_in(scored)
    joined = (_joined(scored.rows[part.start : part.stop], head) for part in parts)
    return scored.select(part.start for part in parts).with_rows(joined)


def with_opinion(reply: Row, opinion: Row) -> Row:
    """A reply with the confidence that a source gave it, and with that of each span which the source judged too."""
    row = with_confidence(reply, opinion["confidence"], seen=SEEN in (opinion.get("flags") or ()))
    if _NUMBER in row:
        theirs = {_place(span): span.get("confidence") for span in opinion.get("spans") or ()}
        row["spans"] = [{**span, "confidence": theirs.get(_place(span))} for span in row["spans"]]
    return row


def _place(span: Row) -> tuple[int, int, str | None]:
    """Spans without characters may share their offsets, and differ by name."""
    return span["start"], span["end"], span.get("name") if span["start"] == span["end"] else None


def _span_row(reply: Row, number: int) -> Row:
    own, whole = reply["spans"][number].get("confidence"), reply.get("confidence")
    # A source that judges only whole replies cannot say where its doubt lies.
    share = own if own is not None or whole is None else whole ** (1 / len(reply["spans"]))
    return {**reply, _NUMBER: number, "confidence": share, REPLY_CONFIDENCE: whole}


def _joined(parts: Sequence[Row], head: "CalibrationHead") -> Row:
    row = without_columns(parts[0], (_NUMBER, REPLY_CORRECT, REPLY_CONFIDENCE))
    confidences = [part["confidence"] for part in parts]
    row["spans"] = [{**span, "confidence": value} for span, value in zip(row["spans"], confidences, strict=True)]
    label = {"correct": parts[0][REPLY_CORRECT]} if REPLY_CORRECT in parts[0] else {}
    return {**row, **label, "confidence": head.reply_confidence(confidences)}
