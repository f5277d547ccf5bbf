"""The evidence that a head's readers give, as places in the passages of the user's own row."""

from collections.abc import Sequence
from dataclasses import replace

from rapcal_hf.core.passages import passages_in
from rapcal_hf.core.rows import Row
from rapcal_hf.core.span import Evidence, Span
from rapcal_hf.data.labels import without_labels
from rapcal_hf.readers import Reader
from rapcal_hf.tasks import Task


def with_evidence(row: Row, spans: Sequence[Span], readers: Sequence[Reader], task: Task) -> list[Span]:
    """The spans with the evidence of the first reader that has some for each."""
    shown = task.shown(without_labels(row))
    found = [lists for reader in readers if (lists := reader.evidence(shown, spans, task)) is not None]
    if not found:
        return list(spans)
    read, own = passages_in(shown), evidence_passages(row, task)
    return [
        replace(span, evidence=[moved for place in next(filter(None, lists), ()) for moved in _move(place, read, own)])
        for span, *lists in zip(spans, *found, strict=True)
    ]


def evidence_passages(row: Row, task: Task) -> list[str]:
    """The texts that a row's evidence counts. If it has none, its task may take its question for the context."""
    return passages_in(row) or passages_in(task.shown(without_labels(row)))


def _move(place: Evidence, read: Sequence[str], own: Sequence[str]) -> list[Evidence]:
    """A task may add a turn, or add to one, and what it added is no evidence."""
    nearest = sorted(range(len(own)), key=lambda index: abs(index - place.passage))
    same = (i for i in nearest if place.end <= len(own[i]) and read[place.passage].startswith(own[i]))
    return [] if (index := next(same, None)) is None else [Evidence.of(own, index, place.start, place.end)]
