"""A student's reply as teachers get it, and with their opinion."""

from collections.abc import Sequence

from rapcal_hf.data import Row
from rapcal_hf.data.columns import recognised_names
from rapcal_hf.data.labels import LABEL_COLUMNS, without_labels
from rapcal_hf.data.paths import canonical
from rapcal_hf.scoring.answer import SEEN, with_confidence
from rapcal_hf.tasks import Span, Task
from rapcal_hf.tasks.span import span_column

_GOLD = {*LABEL_COLUMNS, *(name for name, column in recognised_names({}).items() if column in LABEL_COLUMNS)}
# Scores are hidden too: a teacher's opinion is to be its own.
_HIDDEN = {*_GOLD, "confidence", "likelihood", "choice_probs", "scored_by", "abstain", "flags"}


def judged_spans(row: Row, task: Task) -> list[Span]:
    """The parts of a row's reply that the student gives a confidence."""
    reply = row.get("prediction") or ""
    if task.lists_spans and row.get("spans"):
        return [Span.of_column(entry, reply) for entry in row["spans"]]
    return task.spans(task.shown(without_labels(row)), reply)


def as_judged(row: Row, task: Task) -> Row:
    """The row as the user's code gets it: without labels or scores, and with the `text` of each of its `spans`.

    >>> as_judged({"prediction": "Lima", "Correct answer": "Lima", "confidence": 0.9, "city": 7}, Task.named("short"))
    {'prediction': 'Lima', 'city': 7}
    """
    bare = without_labels(row)
    shown = {name: bare[name] for name in bare if canonical(name).rstrip("_").removesuffix("_original") not in _HIDDEN}
    if task.lists_spans:
        spans = judged_spans(row, task)
        shown["spans"] = [{"start": s.start, "end": s.end, "text": s.text, "name": s.name} for s in spans]
    return shown


def with_support(row: Row, task: Task, support: Sequence[float]) -> Row:
    """The row with these confidences of its spans, and with the one that they give the reply."""
    scored = with_confidence(row, task.reply_confidence(support), seen=SEEN in (row.get("flags") or ()))
    if task.lists_spans:
        entries = row.get("spans") or span_column(judged_spans(row, task))
        scored["spans"] = [{**entry, "confidence": value} for entry, value in zip(entries, support, strict=True)]
    return scored
