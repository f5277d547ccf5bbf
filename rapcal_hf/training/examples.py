"""Rows with their features, computed once and kept on disk."""

import errno
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
from accelerate import PartialState

from rapcal_hf.backends.backend import Advance, Decoding
from rapcal_hf.backends.registry import backend_named
from rapcal_hf.data import Row, Table
from rapcal_hf.data.journal import ALONE, CHUNK_ROWS, Journal, all_at_once, chunks_of
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.scoring.head import HeadScorer, Reply
from rapcal_hf.training.labels import require_no_stray_labels
from rapcal_hf.training.span_rows import by_span

Model: TypeAlias = CalibratedCausalLM | CalibrationHead
# In a trainer's output folder: finished chunks of features, so that a rerun does not compute them again.
WORK_FOLDER = ".rapcal-work"
# A backend is not shown these, so rows that are labelled or scored anew keep their features.
_UNSEEN_COLUMNS = frozenset({"correct", "answers", "error_spans", "confidence", "scored_by", "abstain", "flags"})


@dataclass
class Examples:
    """One row for each span of some replies, the features of each, and its length in tokens.

    Attributes:
        made_for: The scorer with the new head that is to learn from them, if it exists already.
    """

    table: Table
    features: np.ndarray
    lengths: np.ndarray
    made_for: HeadScorer | None = None

    def __len__(self) -> int:
        return len(self.table)

    def select(self, indices: Sequence[int]) -> "Examples":
        if list(indices) == list(range(len(self))):
            return self
        features = _array_on_disk(len(indices), self.features.shape[1])
        for start in range(0, len(indices), CHUNK_ROWS):
            features[start : start + CHUNK_ROWS] = self.features[indices[start : start + CHUNK_ROWS]]
        return Examples(self.table.select(indices), features, self.lengths[list(indices)], self.made_for)

    def with_rows(self, rows: Iterable[Row]) -> "Examples":
        return replace(self, table=self.table.with_rows(rows))


def head_of(model: Model) -> CalibrationHead:
    return model if isinstance(model, CalibrationHead) else model.head


def scorer_of(model: Model | HeadScorer) -> HeadScorer:
    """The model's head with its backend. A head on its own gets the one that it names."""
    if isinstance(model, CalibrationHead):
        return HeadScorer(model, backend_named(model.config.reads))
    return model if isinstance(model, HeadScorer) else model.scorer


def featurise(
    model: Model | HeadScorer, table: Table, work_folder: Path, decoding: Decoding, title: str = "Reading"
) -> Examples:
    """Read each row's prediction, answering first where it has none.

    Processes share out the chunks, and each gets all rows back, so they need one file system.
    """
    scorer = scorer_of(model)
    scorer.check(table, answered=False)
    shown = table.with_rows({key: row[key] for key in row if key not in _UNSEEN_COLUMNS} for row in table)

    def step(rows: Table, advance: Advance) -> list[Row]:
        return [dict(reply) for reply in scorer.replies(rows, decoding, advance)]

    if scorer.reads_a_column:  # Quicker done again than stored.
        journal, processes, title = Journal(None, ""), ALONE, ""
    else:
        require_no_stray_labels(table)
        journal, processes = (
            Journal(None, scorer.reader_digest() + decoding.digest(), folder=work_folder),
            PartialState(),
        )
    journal.run(chunks_of(shown), all_at_once(step), title=title, total=len(table), processes=processes)

    def stored() -> Iterable[Reply]:
        return (cast(Reply, reply) for _, replies in journal.outcomes(chunks_of(shown)) for reply in replies)

    count = sum(len(reply["lengths"]) for reply in stored()) if scorer.task.lists_spans else len(table)
    features, rows = _array_on_disk(count, scorer.head.config.n_features), []
    lengths: list[int] = []
    for row, reply in zip(table, stored(), strict=True):
        features[len(lengths) : len(lengths) + len(reply["lengths"])] = reply["features"]
        lengths += reply["lengths"]
        rows.append(scorer.with_reply(row, reply))
    return Examples(by_span(table.with_rows(rows), scorer.task), features, np.array(lengths))


def _array_on_disk(rows: int, width: int) -> np.ndarray:
    if not rows:
        return np.empty((0, width), dtype=np.float32)
    # The file has no name, so it goes with the last reference to it, whatever ends the process.
    with tempfile.TemporaryFile() as file:
        # A full disk is an error here. Met later through the map, it would end the process with SIGBUS.
        if hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(file.fileno(), 0, 4 * rows * width)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
        return np.memmap(file, dtype=np.float32, mode="w+", shape=(rows, width))
