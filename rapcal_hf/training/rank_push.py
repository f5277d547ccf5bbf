"""The target stage: a head that learns from a source's confidences, or keeps its weights, without labels."""

import copy
import os
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from scipy.special import expit

from rapcal_hf.calibration import rank_push_labels
from rapcal_hf.calibration.accuracy_estimate import atc_accuracy, recentre
from rapcal_hf.calibration.safe_shift import LogitMap
from rapcal_hf.core.checks import check_fraction
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import Table
from rapcal_hf.data.labels import LABEL_COLUMNS
from rapcal_hf.data.output import files_of
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.splits import SEEN
from rapcal_hf.errors import InputError
from rapcal_hf.heads.adaptation import Teaching, assess_adaptation
from rapcal_hf.heads.fitting import Penalties, fit_correction
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.scope import is_weak
from rapcal_hf.heads.transfer import copy_weights, safe_map
from rapcal_hf.modeling.opening import ModelLike, ModelOptions
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.training.config import ABOVE_ZERO, CalibrationConfig, with_flag_help
from rapcal_hf.training.cross_validation import CrossValidation
from rapcal_hf.training.examples import Examples
from rapcal_hf.training.labels import require_enough_to_adapt, without_labels
from rapcal_hf.training.supervision import (
    SourceLike,
    Supervision,
    open_source,
    require_scored_predictions,
    source_confidence,
    source_summary,
    span_confidences,
    with_source_confidences,
)
from rapcal_hf.training.trainer import CalibrationTrainer
from rapcal_hf.training.whole_replies import learn_dependence

_PUSH_SETTINGS = ("alpha", "lam", "recentre", "shift", "temperature")
# A source's smooth targets need less than labels do. It was chosen at a width of 576.
_PENALTY_PER_STATE = 200 / 576
# With almost none on the statistics, a served source keeps its ranking too.
_PENALTY_TO_COPY = 0.01


@with_flag_help
@dataclass
class RankPushConfig(CalibrationConfig):
    """The settings of `RankPushTrainer`: `CalibrationConfig`'s, and those of the pseudo-labels.

    Attributes:
        conservative: For short answers and a source head: keep the source's ranking unless teachers correct it, and
            move its mean confidence only as far as is safe, in place of the rank push. It is the default preset's,
            unless you set `alpha`, `lam`, `recentre`, `shift` or `temperature`.
        alpha: How hard ranks are pushed toward 0 and 1 (Eq. 3.5).
        lam: Lambda, the weight of the source's confidence against its pushed rank (Eq. 3.6).
        pivot: The accuracy expected on these rows. The default preset estimates it; the paper assumes 0.5.
        atc_threshold: The source's ATC threshold, for a better estimate than its mean confidence. A source head
            brings its own.
        recentre: Shift the source's logits first, so that its confidences average the pivot.
        shift: Tau, which is added to the head's logit (Eq. 3.7).
        temperature: T, which divides the head's logit (Eq. 3.7).

    Examples:
        >>> RankPushConfig(preset="paper", alpha=2, lam=0.5).pseudo_labels(np.array([0.6, 0.4])).round(4).tolist()
        [0.7375, 0.2625]
    """

    conservative: bool | None = None
    alpha: float = 3.5
    lam: float | None = None
    pivot: float | None = None
    atc_threshold: float | None = None
    recentre: bool | None = None
    shift: float | None = field(default=None, metadata={"aliases": ["--tau"]})
    temperature: float | None = None

    _least: ClassVar = {**CalibrationConfig._least, "temperature": ABOVE_ZERO, "shift": -sys.float_info.max}

    def __post_init__(self) -> None:
        if self.conservative is None:
            is_usual = all(getattr(self, name) == getattr(RankPushConfig, name) for name in _PUSH_SETTINGS)
            self.conservative = is_usual and self.preset == "default"
        super().__post_init__()
        self.pseudo_labels(np.array([0.5]))  # Rejects a bad alpha, lambda or pivot before any work is done.

    def head_settings(self) -> dict[str, float | None]:
        """The shift and temperature, which the head keeps."""
        return {"shift": self.shift, "temperature": self.temperature}

    def estimated_accuracy(self, confidence: np.ndarray) -> float:
        """The `pivot`, or else an estimate from the source's `confidence` in the target's answers."""
        if self.pivot is not None:
            return self.pivot
        if self.atc_threshold is None:
            return float(confidence.mean())
        # Under a shift the mean confidence moves too little, and ATC can move too far.
        return (float(confidence.mean()) + atc_accuracy(confidence, self.atc_threshold)) / 2

    def pseudo_labels(self, confidence: np.ndarray) -> np.ndarray:
        """The training targets of rows to which the source gave `confidence` (Eq. 3.4 to 3.6)."""
        assert self.lam is not None
        check_fraction(pivot := self.estimated_accuracy(confidence), "pivot")
        return rank_push_labels(
            recentre(confidence, pivot) if self.recentre else confidence, self.alpha, self.lam, pivot
        )


class RankPushTrainer(CalibrationTrainer):
    """Trains a new head for a domain or model that has no labels (RAPCal, Eq. 3.4 to 3.8).

    A row needs `question` (or `messages`). The model answers those that have no `prediction`, and the source scores
    the answers. Labels are dropped from the training rows. `rapcal_hf.workflows.adapt` runs this trainer.

    Under `conservative`, a linear source that reads the same features is copied, with a new shift and temperature.
    The head then records that source's fingerprint as `copied_from`.

    Args:
        model: As in `CalibrationTrainer`.
        args: A `RankPushConfig`.
        source: A head, by name or loaded; the URL of `rapcal serve`; a `Scorer`; or a function that takes rows and
            returns their probabilities. Without one, the rows need `prediction` and a source's `confidence`.
        source_options: For loading the source, such as its `backbone`; for a URL, `api_key_env`.
        **kwargs: `train_dataset` and the rest of `CalibrationTrainer`'s arguments. An `eval_dataset` without labels
            gives only the loss against its own pseudo-labels.

    Attributes:
        teachers: What each of a workflow's teachers contributed.

    Examples:
        A head with no backbone learns, without a label, that the source finds a model overconfident.

        >>> from tempfile import TemporaryDirectory
        >>> from rapcal_hf import CalibrationHead
        >>> from rapcal_hf.heads.config import HeadConfig
        >>> head = CalibrationHead(HeadConfig.without_backbone("raw_confidence"))
        >>> rows = [{"raw_confidence": 0.8, "confidence": 0.3}, {"raw_confidence": 0.99, "confidence": 0.7}] * 50
        >>> with TemporaryDirectory() as folder:
        ...     trainer = RankPushTrainer(head, RankPushConfig(folder), train_dataset=rows)
        ...     output = trainer.train()  # doctest: +ELLIPSIS
        {'train_runtime': ...}
        >>> [round(confidence, 1) for confidence in head.score(rows[:2])]
        [0.3, 0.7]
    """

    config_class = RankPushConfig
    stage = "adapt"

    def __init__(
        self,
        model: ModelLike,
        args: RankPushConfig | None = None,
        *,
        source: SourceLike | Supervision | None = None,
        source_options: ModelOptions | None = None,
        **kwargs: Any,
    ) -> None:
        self._source, self._source_options, self._target = source, source_options or {}, model
        self._distance: dict[str, float] | None = None
        self._move: LogitMap | None = None
        self.teachers: list[Teaching] = []
        # The source's threshold goes into a copy, since the caller may use these settings with another source.
        super().__init__(model, args if source is None else copy.copy(args), **kwargs)
        if self.teachers:
            self.head.config.training["teachers"] = self.teachers
        if isinstance(self._supervision.source, HeadScorer):
            self._inherit_from(self._supervision.source)
        # Their models may be large, and training needs the memory. A name is opened again if it is needed.
        if isinstance(source, Supervision):
            source.source = source.teachers = None
        elif isinstance(source, str | os.PathLike):
            del self._supervision

    @cached_property
    def _supervision(self) -> Supervision:
        source, target_options = self._source, cast(dict, self.args.model_init_kwargs or {})
        if source is None or isinstance(source, Supervision):
            return source or Supervision()
        return Supervision(open_source(source, self._source_options, self._target, target_options))

    def _training_rows(self, table: Table, task: Task) -> Table:
        table, folder = without_labels(table), Path(self.args.output_dir)
        if folder.exists() and any(map(folder.samefile, files_of([self._source]))):
            raise InputError(f"{folder} is also the source, whose head would be lost. Choose another output_dir.")
        require_enough_to_adapt(table)
        if self._supervision.source is None:
            require_scored_predictions(table)
        else:
            self._supervision.source.check(table, answered=isinstance(self._target, CalibrationHead))
        return table

    def _training_examples(self, examples: Examples) -> Examples:
        source, teachers = self._supervision.source, self._supervision.teachers
        examples, self._distance = self._with_source_confidences(examples.with_rows(without_labels(examples.table)))
        threshold = self.args.atc_threshold
        if threshold is None and source is not None:
            threshold = source.atc_threshold
        self._plan_move(examples, source, threshold)
        if teachers is not None:
            start = None if source is None else span_confidences(examples.table, self.head.task)
            replies = examples.scored(self.head, start)
            judged, rows, self.teachers = teachers.pseudo_labels(replies, Path(self.args.output_dir))
            if start is None or self._is_taught:
                # The source's threshold is on the scale of its own confidences, not of these.
                examples, threshold = examples.select(judged).with_rows(rows), self.args.atc_threshold
        require_enough_to_adapt(examples.table, counted="rows whose reply is valid and was judged")
        self.args.atc_threshold = threshold
        # The labels that the source saw reach this head through its confidences.
        self.head.record.add_seen(row for row in examples.table if has_flag(row, SEEN))
        return examples.with_rows(without_labels(examples.table))

    @property
    def _is_taught(self) -> bool:
        return any(record["trust"] != "left out" for record in self.teachers)

    def _plan_move(self, examples: Examples, source: Scorer | None, threshold: float | None) -> None:
        args, head = self.args, self.head
        if not args.conservative or head.task.portable_statistics is None or head.has_only_readers:
            return
        if source is None and self._supervision.teachers is not None:
            return
        if (summary := source_summary(source, examples.table, head, threshold)) is None:
            return
        self._move = safe_map(
            summary,
            examples.table,
            span_confidences(examples.table, head.task),
            expit(np.asarray(examples.features[:, head.config.start], dtype=float)),
            has_states=bool(head.config.poolings),
            threshold=threshold,
            pivot=args.pivot,
        )

    def _inherit_from(self, source: HeadScorer) -> None:
        """It runs before `train`: the source may change by then, and checkpoints are compared with the head."""
        if is_weak(source.head.config.training) and not self._is_taught:
            self.head.config.training["weak_source"] = True
        if self._move is None or not self._is_head_final() or source.head.config.kind != "linear":
            return
        # A new head would only approximate such a source, and lose some of its ranking.
        if source.reader_digest() == self._scorer.reader_digest():
            copy_weights(source.head, self.head, self._move)

    def _with_source_confidences(self, examples: Examples) -> tuple[Examples, dict[str, float] | None]:
        if (source := self._supervision.source) is None:
            return examples, None
        return with_source_confidences(examples, self._scorer, source, Path(self.args.output_dir), self.args.decoding)

    def _first_targets(self) -> np.ndarray:
        return self._pseudo_labels(self.examples)

    def _pseudo_labels(self, examples: Examples) -> np.ndarray:
        confidence = source_confidence(examples.table, self.head.task)
        if self._move is None or self._is_taught:
            return self.args.pseudo_labels(confidence)
        return self._move.apply(confidence)

    def _start_linear_head(self) -> None:
        args, head, features = self.args, self.head, self.examples.features
        if "copied_from" in head.config.training:
            if self._is_taught:
                penalties = self._best_penalties(head.predict(features, logits=True))
                head.correction += fit_correction(head, features, self.first_targets, penalties)[0]
        elif self._is_taught and head.task.portable_statistics is not None:
            self._start_with(self._best_penalties())
        else:
            on_states = _PENALTY_PER_STATE * head.config.state_width or 1.0
            on_statistics = 1.0 if self._move is None else _PENALTY_TO_COPY
            self._start_with(Penalties(args.l2_statistics or on_statistics, args.l2_states or on_states))

    def _best_penalties(self, logits: np.ndarray | None = None) -> Penalties:
        """A teacher's opinions of short answers are as noisy as labels, and need the same care."""
        sample = CrossValidation(self.head, self.examples, self.first_targets, self.args.seed, logits)
        return sample.best_penalties(sample.by_group, self.args.l2_statistics, self.args.l2_states)

    def _is_head_final(self) -> bool:
        return self._move is not None and bool(self.args.solve_head) and self._lora_model is None

    def _record_training(self, confidence: np.ndarray) -> None:
        super()._record_training(confidence)
        source = source_confidence(self.examples.table, self.head.task)
        self.head.config.training["adaptation"] = assess_adaptation(source, confidence, self._distance)

    def _learn_dependence(self) -> None:
        """The head combines its spans' confidences as the source did."""
        confidence = source_confidence(self.examples.table, self.head.task)
        learn_dependence(self.head, self.examples, confidence, "confidence")

    def _with_evaluation_labels(self, examples: Examples) -> tuple[Examples, np.ndarray]:
        if any(row.get(column) is not None for row in examples.table for column in LABEL_COLUMNS):
            return super()._with_evaluation_labels(examples)
        examples, _ = self._with_source_confidences(examples.valid(self.head))
        return examples, self._pseudo_labels(examples)
