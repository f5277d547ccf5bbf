"""Rows with their features, computed once and kept on disk."""

import errno
import logging
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
from accelerate import PartialState

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.registry import backend_named
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys_v1 import reader_key
from rapcal_hf.core.rows import Advance
from rapcal_hf.data import Row, Table
from rapcal_hf.data.journal import ALONE, CHUNK_ROWS, Journal, all_at_once, chunks_of
from rapcal_hf.data.labels import without_labels
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer, Reply
from rapcal_hf.tasks import Task
from rapcal_hf.training.labels import require_no_stray_labels
from rapcal_hf.training.span_rows import by_reply, by_span, one_a_reply

logger = logging.getLogger(__name__)
Model: TypeAlias = CalibratedCausalLM | CalibrationHead
# In a trainer's output folder: finished chunks of features, so that a rerun does not compute them again.
WORK_FOLDER = ".rapcal-work"
# Beside it: what teachers have said. That was paid for, so it outlasts the run.
OPINIONS_FOLDER = ".rapcal-opinions"
# A backend is not shown these, nor labels, so rows that are labelled or scored anew keep their features.
_SCORE_COLUMNS = ("confidence", "scored_by", "abstain", "flags")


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

    def without_void(self, task: Task) -> "Examples":
        """The examples to learn from. A reply whose confidence is 0 whatever the head says can teach it nothing."""
        kept = [index for index, row in enumerate(self.table) if not task.is_void(row)]
        if len(kept) < len(self):
            void = one_a_reply(self.table.select(sorted(set(range(len(self))) - set(kept))))
            flags = ", ".join(sorted(task.void_flags & {flag for row in void for flag in row["flags"]}))
            if not kept:
                raise InputError(
                    f"{self.table.source}: every reply is flagged ({flags}), so there is nothing to learn."
                )
            logger.info("Not learning from %d flagged replies (%s). The first is %s.", len(void), flags, void.where(0))
        return self.select(kept)


def scored_replies(examples: Examples, head: CalibrationHead) -> Table:
    """One row a reply, as scoring it with `head` would give it. The examples must have that head's features."""
    replies, name = by_reply(examples.table, head, head.predict(examples.features)), head.fingerprint
    return replies.with_rows(
        with_confidence(row, row["confidence"], name, seen=head.record.has_seen(row)) for row in replies
    )


def head_of(model: Model) -> CalibrationHead:
    return model if isinstance(model, CalibrationHead) else model.head


def scorer_of(model: Model | HeadScorer) -> HeadScorer:
    """The model's head with its backend. A head on its own gets the one that it names."""
    if isinstance(model, CalibrationHead):
        return head_scorer(model, backend_named(model.config.reads))
    scorer = model if isinstance(model, HeadScorer) else model.scorer
    if isinstance(scorer.model, CalibratedCausalLM):
        scorer.model.update_fingerprint()  # Its LoRA may have been changed by hand.
    return scorer


def featurise(
    model: Model | HeadScorer, table: Table, work_folder: Path, decoding: Decoding, title: str = "Reading"
) -> Examples:
    """Read each row's prediction, answering first where it has none.

    Processes share out the chunks, and each gets all rows back, so they need one file system.
    """
    scorer = scorer_of(model)
    scorer.check(table, answered=False)
    shown = table.with_rows(without_columns(without_labels(row), _SCORE_COLUMNS) for row in table)

    def step(rows: Table, advance: Advance) -> list[Row]:
        return [dict(reply) for reply in scorer.replies(rows, decoding, advance)]

    if scorer.reads_a_column:  # Quicker done again than stored.
        journal, processes, title = Journal(None, ""), ALONE, ""
    else:
        require_no_stray_labels(table)
        key = Key("features", [scorer.reader_digest(), decoding.digest()], reader_key(scorer) + decoding.digest())
        journal, processes = Journal(None, key, folder=work_folder), PartialState()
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
