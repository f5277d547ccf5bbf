"""The estimator of a head that chooses among options.

Learning changes which option is chosen, and with it the label that a trainer would hold fixed. So these heads are
solved over all the options together, without a trainer.
"""

import numpy as np

from rapcal_hf.calibration.option_fitting import (
    FEWEST_ROWS,
    FIRST_RULES,
    Labelled,
    adapted,
    corrected,
    for_any_domain,
    shrunk,
    with_sharpness,
)
from rapcal_hf.calibration.option_rules import OptionRules, OptionScores
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys_v1 import reader_key
from rapcal_hf.core.rows import Advance
from rapcal_hf.core.store import WORK_FOLDER, Store
from rapcal_hf.data import Row, Table
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.splits import fold_ids
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.heads.adaptation import assess_adaptation
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.records import record_traffic
from rapcal_hf.modeling.identity import is_same_backbone
from rapcal_hf.modeling.opening import processes
from rapcal_hf.scoring.choice import ChoiceScorer, OptionRows
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.estimator import Estimator
from rapcal_hf.training.labels import counted_positions, without_labels
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.training.supervision import Supervision, scored_by

_FOLDS = 5


class OptionEstimator(Estimator[OptionRows]):
    """Learns the `OptionRules` of a head."""

    # Unlabelled rows already show the model's bias for each class, and a correction is the same as a fit.
    needs_supervision = fit_is_distinct = False
    scorer: ChoiceScorer

    def read(self, rows: Table, grader: GraderSpec = "default", title: str = "Reading") -> OptionRows:
        scorer, task = self.scorer, self.scorer.task
        scorer.check(rows, answered=False)
        rows, columns = rows.with_rows(map(task.with_options, rows)), (*PROMPT_COLUMNS, *task.input_columns)
        asked = rows.with_rows({column: row[column] for column in columns if column in row} for row in rows)

        def step(chunk: Table, advance: Advance) -> list[Row]:
            return [scores._asdict() for scores in scorer.read_options(chunk, self.decoding.batch_size, advance)]

        def lifts_step(chunk: Table, advance: Advance) -> list[Row]:
            return scorer.read_lifts(chunk, self.decoding.batch_size, advance)

        key = Key("options", scorer.reader_digest(), reader_key(scorer) + "options")
        found = Store(self.folder / WORK_FOLDER, key, processes()).map(asked, step, title)
        lifts = Store(self.folder / WORK_FOLDER, Key("lifts", scorer.reader_digest()), processes())
        read = OptionRows(asked, [OptionScores(**scores) for scores in found])
        read = scorer.with_views(read, (), lambda part: lifts.map(part, lifts_step, "Without options"))
        # Where the correct option is known, the head is measured on its own choice, not on an earlier prediction.
        return OptionRows(
            rows.with_rows(task.unanswered(row) if task.has_gold(row) else row for row in rows), read.scores
        )

    def predict(self, read: OptionRows) -> Table:
        return self.scorer.task.graded(read.table.with_rows(self.scorer.scored(read)))

    def adapt(self, read: OptionRows, args: RankPushConfig, supervision: Supervision) -> None:
        """Learn from the rows alone, and then from any opinions of the choices that this gives.

        A source head with the same model and prompt passes on its rules. Any other source gives opinions.
        """
        read, head, source = read.with_rows(without_labels(read.table)), self.head, supervision.source
        start = FIRST_RULES
        if isinstance(source, ChoiceScorer) and _read_alike(head.config, source.head.config):
            start, head.record.seen, source = source.rules, set(source.head.record.seen), None
        before = [found.max() for found in start.probabilities(read.scores)]
        self.scorer.rules = rules = adapted(start, read.scores)
        head.begin_training("adapt", read.table, own_options=self._has_own_options(read))
        if (opinions := Supervision(source, supervision.teachers)) and (judged := self._judged(read, opinions)):
            before = [row["confidence"] for row in judged.table]
            labels = map(self._about_prediction, judged.table, judged.scores, before)
            self.scorer.rules, _ = corrected(rules, list(labels), fold_ids(judged.table, _FOLDS))
        replies = self.predict(read)
        after = [row["confidence"] for row in replies]
        head.config.training["adaptation"] = assess_adaptation(np.array(before), np.array(after), None)
        record_traffic(head.config, replies)

    def _labelled(self, read: OptionRows) -> list[int]:
        task = self.scorer.task
        is_labelled = [
            task.has_gold(row) or (row.get("correct") is not None and bool(self._predicted(row))) for row in read.table
        ]
        if not any(is_labelled):
            raise InputError(
                f"{read.table.source} has no labels. Add gold `answers`, or `correct` beside a `prediction` that is "
                "one of the options."
            )
        return counted_positions(is_labelled)

    def _fit(self, read: OptionRows, training: list[int], held_out: list[int], args: EMCalibrationConfig) -> Table:
        head, labelled = self.head, read.select(training)
        shown = read.select(sorted(set(range(len(read))).difference(held_out)))
        labels, folds = self._labels(labelled), fold_ids(labelled.table, _FOLDS, args.seed)
        start = FIRST_RULES if args.expect_shift or self._calibrator == "default" else OptionRules()
        rules = with_sharpness(adapted(start, shown.scores), labels)
        if args.expect_shift:
            self.scorer.rules = for_any_domain(corrected(rules, labels, folds)[0], labels)
        else:
            self.scorer.rules, _ = corrected(rules, labels, folds, self._calibrator)
        head.begin_training("fit", labelled.table, own_options=args.expect_shift or self._has_own_options(shown))
        head.record.add_seen(labelled.table)
        record_traffic(head.config, self.predict(shown))
        return self.predict(read.select(held_out))

    def _recalibrate(self, read: OptionRows) -> tuple[list[Row], Table, None]:
        scorer, earlier, folds = self.scorer, self.scorer.rules, fold_ids(read.table, _FOLDS)
        rules, out_of_fold = corrected(earlier, labels := self._labels(read), folds, self._calibrator)
        scorer.rules, out_of_fold, share = shrunk(earlier, rules, labels, out_of_fold)
        self.head.config.training["correction_share"] = share
        self.head.widen_scope(read.table)
        if self._has_own_options(read):
            self.head.config.training["own_options"] = True
        after = scorer.task.graded(read.table.with_rows(scorer.scored(read, out_of_fold)))
        return scorer.scored(read.with_rows(after), earlier.probabilities(read.scores)), after, None

    @property
    def _calibrator(self) -> str:
        return str(self.scorer.task.settings.get("calibrator", "default"))

    def _has_own_options(self, read: OptionRows) -> bool:
        """Whether more than a few stray rows have options that are none of the head's lists of classes."""
        known = self.scorer.rules.by_classes
        return sum(scores.classes not in known for scores in read.scores) >= FEWEST_ROWS

    def _judged(self, read: OptionRows, supervision: Supervision) -> OptionRows:
        """The rows whose choice the source or the teachers judged, with the pseudo-label as `confidence`."""
        read = read.with_rows(self.scorer.scored(read))
        read = read.select([index for index, row in enumerate(read.table) if not self.scorer.task.is_void(row)])
        if supervision.source is not None:
            found = (row["confidence"] for row in scored_by(supervision.source, read.table, self.folder))
            read = read.with_rows(map(with_confidence, read.table, found))
        if supervision.teachers is not None:
            judged, rows, records = supervision.teachers.pseudo_labels(read.table, self.folder)
            read, self.head.config.training["teachers"] = read.select(judged).with_rows(rows), records
        return read

    def _labels(self, read: OptionRows) -> list[Labelled]:
        task = self.scorer.task
        return [
            Labelled(scores, task.gold_positions(row))
            if task.has_gold(row)
            else self._about_prediction(row, scores, float(row["correct"]))
            for row, scores in zip(read.table, read.scores, strict=True)
        ]

    def _about_prediction(self, row: Row, scores: OptionScores, probability: float) -> Labelled:
        return Labelled(scores, self._predicted(row), probability)

    def _predicted(self, row: Row) -> list[int]:
        meant = self.scorer.task.position_meant(row, row.get("prediction") or "")
        return [] if meant is None else [meant]


def _read_alike(ours: HeadConfig, theirs: HeadConfig) -> bool:
    shared = ("reads", "prompt", "layer", "has_adapter")
    is_alike = all(getattr(ours, name) == getattr(theirs, name) for name in shared)
    return is_alike and is_same_backbone(ours.backbone, theirs.backbone)
