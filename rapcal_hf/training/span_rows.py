"""Heads learn from spans. A task that cuts replies gets one row a span for training, and one a reply back.

A span's row is its reply's, with the span's own `correct` and `confidence`. The rows of other tasks stay as they are.
"""

from collections.abc import Iterable, Sequence

from rapcal_hf.data import Row, Table
from rapcal_hf.scoring.answer import SEEN, with_confidence
from rapcal_hf.tasks import Span, Task

# In a span's row: its place in `spans`, and the label of its whole reply.
_NUMBER, _REPLY_CORRECT = "span_number", "reply_correct"


def by_span(replies: Table, task: Task) -> Table:
    """One row for each of the `spans` of each row, with its share of any confidence."""
    if not task.lists_spans:
        return replies
    places = [(index, number) for index, row in enumerate(replies) for number in range(len(row["spans"]))]
    return replies.select(index for index, _ in places).with_rows(
        {**replies[index], _NUMBER: number, "confidence": _span_confidence(replies[index], number)}
        for index, number in places
    )


def with_span_label(row: Row, task: Task) -> Row:
    """A graded row whose `correct` speaks of its span."""
    if _NUMBER not in row or _REPLY_CORRECT in row:
        return row
    labels = task.span_labels(row, [Span.of_column(span, row.get("prediction") or "") for span in row["spans"]])
    whole = row.get("correct")
    if whole is None and (False in labels or None not in labels):
        whole = False not in labels
    return {**row, "correct": labels[row[_NUMBER]], _REPLY_CORRECT: whole}


def has_label(row: Row) -> bool:
    """Whether the row, or the reply that its span belongs to, is labelled."""
    return row.get("correct") is not None or row.get(_REPLY_CORRECT) is not None


def one_a_reply(spans: Table) -> Table:
    """The row of each reply's first span."""
    return spans.select(index for index, row in enumerate(spans) if not row.get(_NUMBER))


def by_reply(spans: Table, task: Task, confidences: Iterable[float]) -> Table:
    """The replies of which every span is there, with these confidences of their spans."""
    scored = spans.with_rows({**row, "confidence": float(c)} for row, c in zip(spans, confidences, strict=True))
    if not task.lists_spans:
        return scored
    replies = {}
    for start, row in enumerate(scored):
        own = scored.rows[start : start + len(row["spans"])]
        if [(part[_NUMBER], part["spans"]) for part in own] == [(n, row["spans"]) for n in range(len(row["spans"]))]:
            replies[start] = _joined(own, task)
    return scored.select(replies).with_rows(replies.values())


def with_opinion(reply: Row, opinion: Row) -> Row:
    """A reply with the confidence that a source gave it, and with that of each span which the source judged too."""
    row = with_confidence(reply, opinion["confidence"], seen=SEEN in (opinion.get("flags") or ()))
    if _NUMBER in row:
        theirs = {(span["start"], span["end"]): span.get("confidence") for span in opinion.get("spans") or ()}
        row["spans"] = [{**span, "confidence": theirs.get((span["start"], span["end"]))} for span in row["spans"]]
    return row


def _span_confidence(row: Row, number: int) -> float | None:
    own, whole = row["spans"][number].get("confidence"), row.get("confidence")
    # A source that judges only whole replies cannot say where its doubt lies.
    return own if own is not None or whole is None else whole ** (1 / len(row["spans"]))


def _joined(parts: Sequence[Row], task: Task) -> Row:
    row = {column: value for column, value in parts[0].items() if column not in (_NUMBER, _REPLY_CORRECT)}
    confidences = [part["confidence"] for part in parts]
    row["spans"] = [{**span, "confidence": value} for span, value in zip(row["spans"], confidences, strict=True)]
    label = {"correct": parts[0][_REPLY_CORRECT]} if _REPLY_CORRECT in parts[0] else {}
    return {**row, **label, "confidence": task.reply_confidence(confidences)}
