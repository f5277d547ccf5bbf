"""The source stage: a head trained on labelled rows, with RAPCal's EM soft labels."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rapcal_hf.calibration.binning import bin_means
from rapcal_hf.core.checks import check_fraction
from rapcal_hf.data import Table
from rapcal_hf.data.splits import fold_ids
from rapcal_hf.heads.fitting import out_of_fold_confidence
from rapcal_hf.tasks import Task
from rapcal_hf.training import labels
from rapcal_hf.training.config import CalibrationConfig, with_flag_help
from rapcal_hf.training.cross_validation import FOLDS, CrossValidation
from rapcal_hf.training.examples import Examples
from rapcal_hf.training.fallback import add_fallback
from rapcal_hf.training.trainer import CalibrationTrainer
from rapcal_hf.training.whole_replies import inferred_labels, learn_dependence


@with_flag_help
@dataclass
class EMCalibrationConfig(CalibrationConfig):
    """The settings of `EMCalibrationTrainer`: `CalibrationConfig`'s, and those of the E-step.

    Attributes:
        em_cycles: The number of EM cycles, one per epoch; the first has hard labels. 1 (the default) is no EM, and
            3 is the paper's.
        em_folds: Cross-validation folds for the E-step, if the head is solved on a frozen backbone. 1 is none.
        trust_elsewhere: The head's weight on out-of-distribution answers; the rest falls back to the likelihood. By
            default 0.4, adjusted by leaving each domain out. At 1 there is no fallback. It applies to a solved head
            on a frozen backbone, for the task `short`.
        expect_shift: The head will be used on other domains. Penalties are then chosen by leaving domains out, and
            every answer counts as out of distribution.

    Examples:
        >>> EMCalibrationConfig().em_cycles, EMCalibrationConfig(preset="paper").em_cycles
        (1, 3)
    """

    em_cycles: int | None = None
    em_folds: int = 5
    trust_elsewhere: float | None = None
    expect_shift: bool = False

    _least: ClassVar = {**CalibrationConfig._least, "em_cycles": 1, "em_folds": 1}

    def __post_init__(self) -> None:
        if self.trust_elsewhere is not None:
            check_fraction(self.trust_elsewhere, "trust_elsewhere")
        super().__post_init__()


class EMCalibrationTrainer(CalibrationTrainer):
    """Trains a head on labelled rows (RAPCal, Eq. 3.1 to 3.3).

    The first epoch trains on the 0/1 labels. Before each later one, up to `em_cycles`, an E-step bins the rows by
    confidence, and each row's target becomes the accuracy of its bin.

    A row needs `question` (or `messages`), and either `prediction` with `correct`, or gold `answers`; what is
    missing is generated and graded. The arguments are `CalibrationTrainer`'s.

    Examples:
        A head with no backbone learns that answers at 0.9 are correct three times in four.

        >>> from tempfile import TemporaryDirectory
        >>> from rapcal_hf import CalibrationHead
        >>> from rapcal_hf.heads.config import HeadConfig
        >>> head = CalibrationHead(HeadConfig.without_backbone("raw_confidence"))
        >>> rows = [{"raw_confidence": 0.9, "correct": number % 4 > 0} for number in range(100)]
        >>> with TemporaryDirectory() as folder:
        ...     trainer = EMCalibrationTrainer(head, EMCalibrationConfig(folder), train_dataset=rows)
        ...     output = trainer.train()  # doctest: +ELLIPSIS
        {'train_runtime': ...}
        >>> round(head.score([{"raw_confidence": 0.9}])[0], 2)
        0.75
    """

    config_class = EMCalibrationConfig
    stage = "fit"

    def _training_rows(self, table: Table, task: Task) -> Table:
        labels.require_labels_or_gold(table, task)
        return table

    def _training_examples(self, examples: Examples) -> Examples:
        examples = examples.select(labels.labelled_positions(examples.table, self.head.task))
        self.head.record.add_seen(examples.table)
        return examples

    def _first_targets(self) -> np.ndarray:
        targets = inferred_labels(self.examples, self.head)
        labels.require_both_classes(targets, self.examples.table.source)
        return targets

    def _start_linear_head(self) -> None:
        args, head = self.args, self.head
        sample = CrossValidation(head, self.examples, self.first_targets, args.seed)
        folds = sample.by_domain if args.expect_shift else sample.by_group
        penalties = sample.best_penalties(folds, args.l2_statistics, args.l2_states)
        errors = sample.confidence(penalties, folds) - sample.targets
        head.config.training["cross_validated_brier"] = float(np.square(errors).mean())
        self._start_with(penalties)
        # LoRA would move the states from under it.
        if args.solve_head and self._lora_model is None:
            add_fallback(head, sample, penalties, args.trust_elsewhere, args.expect_shift)

    def _targets_for(self, epoch: int) -> np.ndarray | None:
        """The E-step (Eq. 3.2)."""
        args = self.args
        if epoch >= args.em_cycles:
            return None
        if args.solve_head and args.em_folds > 1 and self._lora_model is None:
            confidence = self._out_of_fold(self.targets.numpy(), args.em_folds)
        else:
            confidence = self.training_confidence()
        return bin_means(confidence, self.first_targets, args.n_bins)

    def _learn_dependence(self) -> None:
        is_linear = self.head.config.kind == "linear"
        confidence = self._out_of_fold(self.first_targets, FOLDS) if is_linear else self.training_confidence()
        learn_dependence(self.head, self.examples, confidence, "correct")

    def _out_of_fold(self, targets: np.ndarray, n_folds: int) -> np.ndarray:
        """Out-of-fold confidences. In-sample ones are optimistic, and would bias whatever is fitted on them."""
        folds = fold_ids(self.examples.by_span, n_folds, self.args.seed)
        return out_of_fold_confidence(self.head, self.examples.features, targets, folds)
