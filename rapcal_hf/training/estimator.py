"""`fit`, `adapt`, `recalibrate` and `predict`: the interface through which the workflows train any head."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from peft import PeftConfig

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.data import Row, Table
from rapcal_hf.data.splits import as_held_out, few_groups_warning, split_by_question
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.records import record_traffic
from rapcal_hf.modeling.opening import processes
from rapcal_hf.scoring.choice import OptionRows
from rapcal_hf.scoring.head import GREEDY, HeadScorer
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.examples import Examples
from rapcal_hf.training.held_out import record_held_out
from rapcal_hf.training.labels import has_label
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.training.run import TrainingRun
from rapcal_hf.training.supervision import Supervision

logger = logging.getLogger(__name__)
HELD_OUT_SHARE = 0.2
# Rows with the model's outputs on them. The model runs once, and every step reuses these.
Read = TypeVar("Read", Examples, OptionRows)


class Estimator(ABC, Generic[Read]):
    """Trains the head of `scorer` in place. Nothing is saved until `save`.

    Args:
        scorer: The head with its backend.
        folder: The output folder, which also holds cached features, checkpoints and teachers' opinions.
        decoding: How missing predictions are generated.
        lora: The config of the LoRA that the head has been given, if any.
        run: Makes training resumable. Without one, training is silent and leaves the folder's checkpoints alone.

    Attributes:
        needs_supervision: Whether `adapt` needs a source or a teacher, or can also learn from the rows alone.
        fit_is_distinct: Whether `fit` can give a better head than `recalibrate` does on the same labels.
    """

    needs_supervision: ClassVar[bool]
    fit_is_distinct: ClassVar[bool]

    def __init__(
        self,
        scorer: HeadScorer,
        folder: Path,
        decoding: Decoding = GREEDY,
        lora: PeftConfig | None = None,
        run: TrainingRun | None = None,
    ) -> None:
        self.scorer, self.folder, self.decoding, self.lora, self.run = scorer, folder, decoding, lora, run

    @property
    def head(self) -> CalibrationHead:
        return self.scorer.head

    @abstractmethod
    def read(self, rows: Table, grader: GraderSpec = "default", title: str = "Reading") -> Read:
        """Run the model on the rows, answering those that have no prediction."""

    @abstractmethod
    def predict(self, read: Read) -> Table:
        """The rows as `score` would give them, graded."""

    def fit(self, read: Read, args: EMCalibrationConfig, held_out: float = 0.0) -> None:
        """Train the untrained head on labels, and measure it on the share `held_out` of the labelled questions."""
        labelled = self._labelled(read)
        is_labelled = set(labelled)
        owners = [owner for owner in read.owners.tolist() if owner in is_labelled]
        by_passage = self.run is None or self.run.settle_split(self.folder)
        _, spans = split_by_question(read.table.select(owners), held_out, args.seed, by_passage=by_passage)
        measured = sorted({owners[span] for span in spans})
        if held_out and not measured:
            logger.warning("All rows ask one question or share one `group`, so none is held out or measured.")
        scored = self._fit(read, sorted(is_labelled.difference(measured)), measured, args)
        self.measure(scored, read.table.select(labelled), args.n_bins)

    @abstractmethod
    def adapt(self, read: Read, args: RankPushConfig, supervision: Supervision) -> None:
        """Train the untrained head without the rows' labels."""

    def recalibrate(self, read: Read) -> float | None:
        """Correct the head as far as the labels support, and measure it with each row's fold left out.

        Returns the out-of-fold Brier score, if it is comparable with that of a `fit`.
        """
        head, read = self.head, read.select(self._labelled(read))
        if seen := sum(map(head.record.has_seen, read.table)):
            logger.warning("The head has already learned from %d of these rows, so the metrics are optimistic.", seen)
        before, after, brier = self._recalibrate(read)
        stale = ("held_out", "atc_threshold", "cross_validated_brier")
        kept = {key: value for key, value in head.config.training.items() if not key.startswith(stale)}
        head.config.training = {**kept, "recalibrated_on": kept.get("recalibrated_on", 0) + len(read.owners)}
        rows = read.table.with_rows(map(_out_of_fold, after))
        head.record.held_out = []
        if known := [index for index, row in enumerate(rows) if row.get("correct") is not None]:
            record_held_out(head, rows.select(known), before=[before[index]["confidence"] for index in known])
        record_traffic(head.config, Table.concat([rows, *self._skipped(read)]))
        head.record.add_seen(read.table)
        return brier

    def measure(self, scored: Table, among: Table, n_bins: int = 10) -> bool:
        """Record the labelled rows of `scored`, held out of `among`, and their metrics. Returns False if none."""
        if measured := [row for row in scored if row.get("correct") is not None]:
            if warning := few_groups_warning(among):
                logger.warning("%s", warning)
            record_held_out(self.head, self._as_held_out(measured, among), n_bins)
        return bool(measured)

    def trainable(self, read: Read) -> Read:
        """The replies that are valid and have a label."""
        task, rows = self.scorer.task, enumerate(self.predict(read))
        return read.select([index for index, row in rows if has_label(row, task) and not self.head.is_void(row)])

    def can_fit(self, read: Read) -> bool:
        """Whether the labels vary enough for `fit`."""
        return True

    def save(self, umask: int, *, force: bool) -> None:
        """Save the head in its folder. The files that come from its rows get their `umask`."""
        self.head.record.umask |= umask
        if processes().is_main_process:
            self.scorer.model.save_pretrained(self.folder, force=force)

    @abstractmethod
    def _labelled(self, read: Read) -> list[int]:
        """The positions of the rows that have a label. There must be some."""

    @abstractmethod
    def _fit(self, read: Read, training: list[int], held_out: list[int], args: EMCalibrationConfig) -> Table:
        """Train on the rows at the `training` positions, and return the `held_out` rows, scored."""

    @abstractmethod
    def _recalibrate(self, read: Read) -> tuple[Sequence[Row], Sequence[Row], float | None]:
        """Correct the head. Returns the rows as scored before, as scored out of fold, and any Brier score."""

    def _skipped(self, read: Read) -> Sequence[Table]:
        """The replies that were left out of `read` as invalid."""
        return ()

    def _as_held_out(self, rows: Sequence[Row], among: Table) -> list[Row]:
        return as_held_out(rows, among)


def _out_of_fold(row: Row) -> Row:
    return {**row, "flags": [*(row.get("flags") or ()), "out_of_fold"]}
