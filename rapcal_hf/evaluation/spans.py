"""Figures for the judged parts of replies: sentences, JSON fields and final answers.

The rows' `spans` are parsed already, and each has its `correct` where that is known.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from rapcal_hf.core.checks import Floats
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.splits import AnyRow, group_of, question_key
from rapcal_hf.evaluation.metrics import calibration_metrics
from rapcal_hf.evaluation.summary import Summary, summarize
from rapcal_hf.grading.word_overlap import passages_of, word_overlap

_ARRAY_INDEX = re.compile(r"(?<=/)\d+(?=/|\Z)")


class NamedFigures(TypedDict):
    """The spans of one name. `n` counts them all; the figures after `labelled` are of those with a label."""

    n: int
    mean_confidence: float
    labelled: int
    accuracy: float | None
    ece: float | None
    auroc: float | None


class SpanSummary(Summary):
    """The figures of the labelled spans, which come from `n_replies` replies."""

    n_replies: int
    by_name: dict[str, NamedFigures]


@dataclass(frozen=True)
class LabelledSpans:
    """The spans that have a confidence and a label. Those of one reply, or one `group`, are one draw.

    >>> spans = [{"start": 0, "end": 5, "confidence": 0.9, "correct": True}, {"start": 6, "end": 9, "confidence": 0.4}]
    >>> LabelledSpans.of([{"prediction": "Lima. Yes", "context": "Lima", "spans": spans}]).scores
    {'confidence': array([0.9]), 'word_overlap': array([1.])}
    """

    scores: dict[str, Floats]
    correct: Floats
    groups: list[str]
    rows: list[AnyRow]

    @classmethod
    def of(cls, rows: Sequence[AnyRow]) -> "LabelledSpans":
        # Replies are numbered by their text, so that the seeded resamples do not depend on the order of the rows.
        replies = sorted(filter(_labelled, rows), key=lambda row: (question_key(row), row["prediction"]))
        spans = [span for row in replies for span in _labelled(row)]
        scores = {
            name: np.array([span[name] for span in spans])
            for name in ("confidence", "likelihood")
            if all(span.get(name) is not None for span in spans)
        }
        if all(map(passages_of, replies)):
            scores["word_overlap"] = np.array([share for row in replies for share in _overlaps(row, _labelled(row))])
        names = [f"group {group}" if (group := group_of(row)) else f"reply {i}" for i, row in enumerate(replies)]
        groups = [name for name, row in zip(names, replies, strict=True) for _ in _labelled(row)]
        return cls(scores, np.array([span["correct"] for span in spans], dtype=float), groups, replies)

    def summary(self, n_bins: int = 10, n_resamples: int | None = None, seed: int = 0) -> SpanSummary:
        figures = summarize(self.scores, self.correct, n_bins, groups=self.groups, n_resamples=n_resamples, seed=seed)
        return {**figures, "n_replies": len(self.rows), "by_name": figures_by_name(self.rows, n_bins)}


def scored_spans(row: AnyRow) -> list[AnyRow]:
    """Return those of a row's spans that have a confidence."""
    return [span for span in row.get("spans") or () if span.get("confidence") is not None]


def is_void_refusal(row: AnyRow) -> bool:
    """Whether the row declines to answer, so that its confidence of 0 is a rule's and says nothing of the head."""
    return has_flag(row, "refused") and row.get("confidence") == 0


def hides_its_error(row: AnyRow) -> bool:
    """Whether a reply is wrong, and the labels of its spans do not say where."""
    labels = [span.get("correct") for span in scored_spans(row)]
    return row.get("correct") is False and None in labels and False not in labels


def has_span_labels(rows: Sequence[AnyRow]) -> bool:
    """Whether labels say which spans are wrong. Those of whole replies alone vouch for the right ones only."""
    if not any(map(hides_its_error, rows)):
        return any(map(_labelled, rows))
    return any(len(scored_spans(row)) > 1 and not span["correct"] for row in rows for span in _labelled(row))


def reply_overlap(row: AnyRow) -> float:
    """Return a reply's word overlap with its passages: that of its weakest span, since all must be right."""
    return min(_overlaps(row, scored_spans(row) or [{"start": 0, "end": len(row["prediction"])}]))


def figures_by_name(rows: Sequence[AnyRow], n_bins: int = 10) -> dict[str, NamedFigures]:
    """Return the figures of each JSON field, least sure first. The items of an array share a name.

    >>> spans = [{"name": name, "confidence": 0.5} for name in ("/items/0/price", "/items/1/price", "/total")]
    >>> {name: figures["n"] for name, figures in figures_by_name([{"spans": spans}]).items()}
    {'/items/*/price': 2, '/total': 1}
    """
    named = defaultdict(list)
    for row in rows:
        for span in filter(is_field, scored_spans(row)):
            named[_ARRAY_INDEX.sub("*", span["name"])].append(span)
    figures = {name: _named_figures(named[name], n_bins) for name in sorted(named)}
    return dict(sorted(figures.items(), key=lambda item: item[1]["mean_confidence"]))


def span_unit(rows: Sequence[AnyRow]) -> str:
    """Return what to call these rows' spans."""
    span = next((span for row in rows for span in scored_spans(row)), {"name": "answer"})
    return "field" if is_field(span) else "answer" if span.get("name") == "answer" else "sentence"


def is_field(span: AnyRow) -> bool:
    """Whether a span is named by a JSON Pointer."""
    return span.get("name") is not None and span["name"][:1] in ("", "/")


def _named_figures(spans: Sequence[AnyRow], n_bins: int) -> NamedFigures:
    pairs = [(span["confidence"], span["correct"]) for span in spans if span.get("correct") is not None]
    found = calibration_metrics([pair[0] for pair in pairs], [pair[1] for pair in pairs], n_bins) if pairs else None
    return {
        "n": len(spans),
        "mean_confidence": float(np.mean(sorted(span["confidence"] for span in spans))),
        "labelled": len(pairs),
        "accuracy": found["accuracy"] if found else None,
        "ece": found["ece"] if found else None,
        "auroc": found["auroc"] if found else None,
    }


def _labelled(row: AnyRow) -> list[AnyRow]:
    return [span for span in scored_spans(row) if span.get("correct") is not None]


def _overlaps(row: AnyRow, spans: Sequence[AnyRow]) -> list[float]:
    return word_overlap((row["prediction"][span["start"] : span["end"]] for span in spans), passages_of(row))
