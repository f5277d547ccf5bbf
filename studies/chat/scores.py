"""Each method's confidences in one set of replies. No head has learned from the group of a row that it scores."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np

from rapcal_hf import CalibrationHead
from rapcal_hf.backends import Decoding, Trace
from rapcal_hf.backends.backend import write_in_order
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.labels import without_labels
from rapcal_hf.grading.refusals import is_refusal
from rapcal_hf.grading.word_overlap import passages_of, word_overlap
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.workflows import calibrate
from studies._cached_model import CachedModel
from studies._task_heads import cross_fitted, drawn, fitted
from studies.chat.settings import ChatSettings, ReplySet

TASK = Task.named("chat")


class Reader:
    """A backbone, with its head from the bundled rows, which all sets share."""

    def __init__(self, name: str, settings: ChatSettings, cache_dir: Path) -> None:
        self.model, self._settings = CachedModel(name, TASK.name, cache_dir), settings

    @cached_property
    def bundled_head(self) -> CalibrationHead:
        head = calibrate(model=self.model.scorer(), encoder=False, bundled_rows=self._settings.bundled_rows)
        return cast(CalibrationHead, head)


def labelled_replies(wanted: ReplySet, reader: Reader, data_dir: Path) -> Table:
    """The set's sample with its replies, their `spans`, and all labels.

    Refusals are left out, as `evaluate` leaves them out: their confidence is 0 by rule.
    """
    rows = _drawn(read_table(data_dir / wanted.file), wanted.by, wanted.take)
    rows = rows.with_rows({**row, "group": row.get(wanted.split_by)} for row in rows)
    if "prediction" not in rows.columns:
        decoding = Decoding(wanted.max_new_tokens, wanted.temperature)
        traces = write_in_order(reader.model.backend, TASK.shown_rows(rows), TASK, decoding)
        rows = rows.with_rows({**row, "prediction": one.text} for row, one in zip(rows, traces, strict=True))
    return with_labels(rows.select(i for i, row in enumerate(rows) if not is_refusal(row["prediction"])), TASK)


def scores_by_method(rows: Table, wanted: ReplySet, reader: Reader, folds: int) -> dict[str, Sequence[Row]]:
    """For each method, the rows with its `confidence` in them and in their `spans`."""
    traces = reader.model.backend.read(TASK.shown_rows(rows), TASK)
    found: dict[str, Sequence[Row]] = {
        "likelihood": list(map(partial(_by_tokens, np.sum), rows, traces)),
        "mean token probability": list(map(partial(_by_tokens, np.mean), rows, traces)),
    }
    if any(map(passages_of, rows)):
        found["word overlap"] = list(map(_by_overlap, rows, traces))
    if wanted.from_bundled:
        found["head, bundled rows"] = reader.model.scorer(reader.bundled_head).score_rows(rows)
    learners: dict[str, Callable[[CachedModel, Table], CalibrationHead]] = {}
    if has_sentence_labels(rows):
        learners["head, labels of replies alone"] = _fitted_on_replies
    learners["head, labels"] = fitted
    return found | {name: cross_fitted(reader.model, rows, folds, learn) for name, learn in learners.items()}


def has_sentence_labels(rows: Table) -> bool:
    return all("correct" in span for row in rows for span in row["spans"])


def _drawn(rows: Table, column: str, count: int | None) -> Table:
    """The rows of `count` values of a column, or of all."""
    rows.require(column)
    places = Table({"id": index, "group": row[column]} for index, row in enumerate(rows))
    return rows.select(place["id"] for place in drawn(places, count or len(rows)))


def _fitted_on_replies(model: CachedModel, rows: Table) -> CalibrationHead:
    return fitted(model, rows.with_rows({**without_labels(row), "correct": row["correct"]} for row in rows))


def _by_tokens(pool: Callable[[np.ndarray], float], row: Row, trace: Trace) -> Row:
    parts = [trace.log_probs, *(trace.log_probs[trace.tokens_of(span)] for span in trace.spans)]
    whole, *spans = (math.exp(pool(part.astype(float))) if len(part) else 0.0 for part in parts)
    return _scored(row, whole, spans)


def _by_overlap(row: Row, trace: Trace) -> Row:
    spans = word_overlap((span.text for span in trace.spans), passages_of(row))
    return _scored(row, min(spans), spans)


def _scored(row: Row, whole: float, spans: Sequence[float]) -> Row:
    own = [{**span, "confidence": value} for span, value in zip(row["spans"], spans, strict=True)]
    return {**row, "confidence": whole, "spans": own}
