"""The steps of `fit`, `adapt` and `recalibrate`, for a caller that takes several on rows which are read once."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from rapcal_hf.data import Table
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.heads.fitting import standardise_on
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.scoring.choice import ChoiceScorer, OptionRows
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.teachers.panel import Panel
from rapcal_hf.training import labels
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise, scored_replies
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.training.span_rows import has_label, replies_in
from rapcal_hf.training.start import with_new_head
from rapcal_hf.training.whole_replies import labelled_examples
from rapcal_hf.workflows._adapt import teach, train_target
from rapcal_hf.workflows._choices import adapt_choices, fit_choices, read_choices, recalibrate_choices
from rapcal_hf.workflows._fit import train_source
from rapcal_hf.workflows._models import sharing_weights
from rapcal_hf.workflows._recalibrate import correct

# Rows with what the model made of them.
Read = TypeVar("Read", Examples, OptionRows)
# A fit needs as many right answers, and as many wrong ones.
_FEWEST_OF_A_KIND = 5


class Steps(ABC, Generic[Read]):
    """Each step changes the head of one model, and none saves it.

    Args:
        scorer: The model, with the head to start from.
        fitting: For `fit`. Its folder keeps the finished passes.
        adapting: For `adapt`.
    """

    def __init__(self, scorer: HeadScorer, fitting: EMCalibrationConfig, adapting: RankPushConfig) -> None:
        self.scorer, self._fitting, self._adapting = scorer, fitting, adapting
        self._folder = Path(fitting.output_dir)

    @property
    def head(self) -> CalibrationHead:
        return self.scorer.head

    def as_source(self) -> HeadScorer:
        """The present head, safe from the steps that follow. The backbone's weights are shared."""
        if self.scorer.model is self.head:
            return head_scorer(copy.deepcopy(self.head), self.scorer.backend)
        return sharing_weights(cast(CalibratedCausalLM, self.scorer.model)).scorer

    def restart(self, rows: Table) -> None:
        """Put an untrained head for these rows in the present one's place."""
        model = self.scorer if self.scorer.model is self.head else cast(Model, self.scorer.model)
        self.scorer = with_new_head(model, self._adapting, rows=rows)

    @abstractmethod
    def read(self, rows: Table, grader: GraderSpec, title: str) -> Read:
        """The one pass. A row that has no prediction is answered."""

    @abstractmethod
    def select(self, read: Read, positions: Sequence[int]) -> Read:
        """What was read of the rows at these positions."""

    @abstractmethod
    def teachable(self, read: Read) -> Read:
        """What has a label that can teach the head something."""

    @abstractmethod
    def can_fit(self, read: Read) -> bool:
        """Whether the labels differ enough for a fit."""

    def can_compare(self, read: Read) -> bool:
        """Whether `fit` and `correct` are scored on the same labels. Each infers those that spans lack for itself."""
        return all(row.get("correct") is not None for row in read.table)

    @abstractmethod
    def fit(self, read: Read, held_out: float = 0.0, *, expect_shift: bool = False) -> float | None:
        """Train the untrained head on labelled rows. Returns any Brier score that is comparable with `correct`'s."""

    @abstractmethod
    def adapt(self, read: Read, source: HeadScorer | None, panel: Panel | None) -> None:
        """Train the untrained head on what the source and a prepared panel say of the rows."""

    @abstractmethod
    def correct(self, read: Read) -> float | None:
        """Correct the head, trained or not, on labelled rows. Returns any cross-validated Brier score."""

    @abstractmethod
    def scored(self, read: Read) -> Table:
        """The rows as `score` would give them, graded."""

    def _fitting_for(self, expect_shift: bool) -> EMCalibrationConfig:
        args = copy.copy(self._fitting)
        args.expect_shift = expect_shift
        return args


class SpanSteps(Steps[Examples]):
    """For a head that judges the spans of a written reply, through the two trainers."""

    def read(self, rows: Table, grader: GraderSpec, title: str) -> Examples:
        read = featurise(self.scorer, rows, self._folder / WORK_FOLDER, self._fitting.decoding, title)
        return read.with_rows(labels.graded(read.table, self.scorer.task, grader))

    def select(self, read: Examples, positions: Sequence[int]) -> Examples:
        if not self.scorer.task.lists_spans:
            return read.select(positions)
        replies = replies_in(read.table)
        return read.select([index for position in positions for index in replies[position]])

    def teachable(self, read: Examples) -> Examples:
        task = self.scorer.task
        return read.select([index for index, row in enumerate(read.table) if has_label(row) and not task.is_void(row)])

    def can_fit(self, read: Examples) -> bool:
        marks = [row.get("correct") for row in self.teachable(read).table]
        # A span whose label is unknown belongs to a wrong reply.
        return _FEWEST_OF_A_KIND <= marks.count(True) <= len(marks) - _FEWEST_OF_A_KIND

    def fit(self, read: Examples, held_out: float = 0.0, *, expect_shift: bool = False) -> float:
        model, read = cast(Model, self.scorer.model), replace(read, made_for=self.scorer)
        train_source(model, read, self._fitting_for(expect_shift), held_out=held_out, quiet=True)
        return float(self.head.config.training["cross_validated_brier"])

    def adapt(self, read: Examples, source: HeadScorer | None, panel: Panel | None) -> None:
        taught = teach(replace(read, made_for=self.scorer), self._adapting, source, panel)
        train_target(taught, self._adapting, quiet=True)

    def correct(self, read: Examples) -> float:
        read = labelled_examples(read, self.head)
        if not self.head.is_trained:
            standardise_on(self.head, read.features)
        return correct(self.head, read)

    def scored(self, read: Examples) -> Table:
        return scored_replies(read, self.head)


class OptionSteps(Steps[OptionRows]):
    """For a head that chooses among options. Its correction is the same as its fit, so the two are not compared."""

    scorer: ChoiceScorer

    def read(self, rows: Table, grader: GraderSpec, title: str) -> OptionRows:
        task = self.scorer.task
        # Where the right option is known, the head is measured on its own choice.
        rows = rows.with_rows(task.unanswered(row) if task.has_gold(row) else row for row in rows)
        return read_choices(self.scorer, rows, self._folder / WORK_FOLDER, self._fitting.decoding, title)

    def select(self, read: OptionRows, positions: Sequence[int]) -> OptionRows:
        return read.select(positions)

    def teachable(self, read: OptionRows) -> OptionRows:
        task, rows = self.scorer.task, enumerate(self.scored(read))
        # A mark on a prediction that is no option says nothing of the options.
        return read.select([i for i, row in rows if has_label(row) and not task.is_void(row)])

    def can_fit(self, read: OptionRows) -> bool:
        return True  # Gold says which option is right, however often the model misses it.

    def fit(self, read: OptionRows, held_out: float = 0.0, *, expect_shift: bool = False) -> None:
        fit_choices(self.scorer, read, self._fitting_for(expect_shift), held_out)

    def adapt(self, read: OptionRows, source: HeadScorer | None, panel: Panel | None) -> None:
        adapt_choices(self.scorer, read, self._folder, source, panel)

    def correct(self, read: OptionRows) -> None:
        recalibrate_choices(self.scorer, read)

    def scored(self, read: OptionRows) -> Table:
        return self.scorer.task.graded(read.table.with_rows(self.scorer.scored(read)))


def steps_for(scorer: HeadScorer, fitting: EMCalibrationConfig, adapting: RankPushConfig) -> Steps[Any]:
    """The steps that suit the scorer's kind of head."""
    return (OptionSteps if isinstance(scorer, ChoiceScorer) else SpanSteps)(scorer, fitting, adapting)
