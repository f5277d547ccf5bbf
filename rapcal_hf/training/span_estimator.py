"""The estimator of a head that scores the spans of a reply. It fits and adapts through the two trainers."""

import copy
from collections.abc import Sequence

import numpy as np
from scipy.special import expit
from transformers.trainer_utils import IntervalStrategy, SaveStrategy

from rapcal_hf.calibration.shrinkage import supported_share
from rapcal_hf.core.store import WORK_FOLDER
from rapcal_hf.data import Row, Table
from rapcal_hf.data.splits import fold_ids
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.heads.fitting import Penalties, fit_correction, standardise_on
from rapcal_hf.tasks.labelling import span_labels, with_labels
from rapcal_hf.training import labels
from rapcal_hf.training.callbacks import SaveEachEpochCallback, silence_logs
from rapcal_hf.training.em import EMCalibrationConfig, EMCalibrationTrainer
from rapcal_hf.training.estimator import Estimator
from rapcal_hf.training.examples import Examples, featurise
from rapcal_hf.training.held_out import as_chosen_among
from rapcal_hf.training.rank_push import RankPushConfig, RankPushTrainer
from rapcal_hf.training.run import save_trained, train_resumably
from rapcal_hf.training.supervision import Supervision
from rapcal_hf.training.trainer import CalibrationTrainer
from rapcal_hf.training.whole_replies import inferred_labels

CORRECTION_PENALTIES = Penalties(statistics=30.0, states=1000.0, intercept=10.0)
# A head without a backbone cannot see that a domain is harder, so its correction is regularised less.
_PENALTIES_WITHOUT_BACKBONE = Penalties(statistics=10.0, states=1.0, intercept=1.0)
_CORRECTION_FOLDS = 10
_TINY = 1e-9
# A fit needs this many correct spans, and as many wrong ones.
_FEWEST_OF_A_CLASS = 5


class SpanEstimator(Estimator[Examples]):
    """Trains a `CalibrationHead` on the features of spans."""

    needs_supervision = fit_is_distinct = True
    _trainer: CalibrationTrainer | None = None

    def read(self, rows: Table, grader: GraderSpec = "default", title: str = "Reading") -> Examples:
        read = featurise(self.scorer, rows, self.folder / WORK_FOLDER, self.decoding, title)
        return read.with_rows(with_labels(read.table, self.scorer.task, grader))

    def predict(self, read: Examples) -> Table:
        tokens = (int(read.lengths[part].max()) for part in read.parts)
        return read.table.with_rows(self.head.stamped(read.scored(self.head), tokens))

    def adapt(self, read: Examples, args: RankPushConfig, supervision: Supervision) -> None:
        args = copy.copy(args)
        args.output_dir = str(self.folder)
        self._train(RankPushTrainer(self.scorer, args, train_dataset=read, source=supervision, peft_config=self.lora))

    def recalibrate(self, read: Examples) -> float | None:
        return super().recalibrate(read.valid(self.head))

    def can_fit(self, read: Examples) -> bool:
        found = span_labels(self.trainable(read).table, self.scorer.task)
        # A span whose label is unknown belongs to a wrong reply.
        return _FEWEST_OF_A_CLASS <= (found == 1).sum() <= len(found) - _FEWEST_OF_A_CLASS

    def save(self, umask: int, *, force: bool) -> None:
        if self._trainer is None:
            super().save(umask, force=force)
        else:  # It gathers sharded weights, and uploads if it was asked to.
            save_trained(self._trainer)

    def _skipped(self, read: Examples) -> Sequence[Table]:
        return read.skipped

    def _labelled(self, read: Examples) -> list[int]:
        return labels.labelled_positions(read.table, self.scorer.task)

    def _fit(self, read: Examples, training: list[int], held_out: list[int], args: EMCalibrationConfig) -> Table:
        measured, args, callbacks = read.select(held_out), copy.copy(args), []
        can_validate = not np.isnan(span_labels(measured.table, self.scorer.task)).all()
        if can_validate and args.eval_strategy == IntervalStrategy.NO and not args.load_best_model_at_end:
            args.eval_strategy = IntervalStrategy.EPOCH
            # The paper keeps its last cycle, and a head that is solved once has only one.
            has_choice = args.em_cycles != 1 or self.lora is not None or not args.solve_head
            if has_choice and args.preset != "paper" and args.save_strategy != SaveStrategy.NO:
                args.load_best_model_at_end, args.metric_for_best_model, args.greater_is_better = True, "brier", False
                callbacks.append(SaveEachEpochCallback())
        trainer = EMCalibrationTrainer(
            self.scorer,
            args,
            train_dataset=read.select(training),
            eval_dataset=measured if can_validate else None,
            peft_config=self.lora,
            callbacks=callbacks,
        )
        self._train(trainer)
        return measured.scored(self.head, trainer.predict(measured).predictions) if held_out else measured.table

    def _recalibrate(self, read: Examples) -> tuple[Table, Table, float]:
        head, targets = self.head, inferred_labels(read, self.head)
        has_learned = head.is_trained or head.config.pretrained
        if not head.is_trained:
            standardise_on(head, read.features)
        head.widen_scope(read.table, int(read.lengths.max()))
        before, folds = read.scored(head), fold_ids(read.by_span, _CORRECTION_FOLDS)
        penalties = CORRECTION_PENALTIES if head.config.reads == "backbone" else _PENALTIES_WITHOUT_BACKBONE
        logits = head.predict(read.features, logits=True)
        correction, changes = fit_correction(head, read.features, targets, penalties, folds)
        share = 1.0  # A raw score is no head to shrink towards.
        if has_learned:
            share = supported_share(lambda share: self._log_loss(read, expit(logits + share * changes), targets))
        head.correction += share * correction
        head.config.training["correction_share"] = share
        out_of_fold = expit(logits + share * changes)
        return before, read.scored(head, out_of_fold), float(np.square(out_of_fold - targets).mean())

    def _log_loss(self, read: Examples, confidences: np.ndarray, targets: np.ndarray) -> float:
        """The mean of the spans' loss and the replies'. A correction may help the one and harm the other."""
        parts = [pair for pair in zip(read.table, read.parts, strict=True) if pair[0].get("correct") is not None]
        found = np.r_[confidences, [self.head.reply_confidence(confidences[part].tolist()) for _, part in parts]]
        found, wanted = found.clip(_TINY, 1 - _TINY), np.r_[targets, [row["correct"] for row, _ in parts]]
        losses = -wanted * np.log(found) - (1 - wanted) * np.log1p(-found)
        # The spans of a reply fail together, so they count as one label.
        return float(len(read) * losses[: len(targets)].mean() + losses[len(targets) :].sum()) / 2

    def _as_held_out(self, rows: Sequence[Row], among: Table) -> list[Row]:
        epochs = 1 if self._trainer is None else self._trainer.epochs_compared
        return as_chosen_among(super()._as_held_out(rows, among), epochs)

    def _train(self, trainer: CalibrationTrainer) -> CalibrationTrainer:
        if self.run is None:
            silence_logs(trainer)
        train_resumably(trainer, self.run)
        trainer.model.eval()  # Or the engine would switch every module there and back for each token.
        self._trainer = trainer
        return trainer
