"""The steps of `fit`, `adapt` and `recalibrate`, for a caller that takes several on rows which are read once."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from rapcal_hf.data import Table
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.heads.fitting import standardise_on
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.scoring.scorer import Scorer
from rapcal_hf.teachers.panel import Panel
from rapcal_hf.training import labels
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise, scored_replies
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.training.span_rows import has_label, replies_in
from rapcal_hf.training.start import with_new_head
from rapcal_hf.training.whole_replies import labelled_examples
from rapcal_hf.workflows._adapt import teach, train_target
from rapcal_hf.workflows._fit import train_source
from rapcal_hf.workflows._models import sharing_weights
from rapcal_hf.workflows._recalibrate import correct


class Steps:
    """Each step changes the head of one model, and none saves it.

    Args:
        scorer: The model, with the head to start from.
        fitting: For `fit`. Its folder keeps the finished passes.
        adapting: For `adapt`.
    """

    def __init__(self, scorer: HeadScorer, fitting: EMCalibrationConfig, adapting: RankPushConfig) -> None:
        self.scorer, self._fitting, self._adapting = scorer, fitting, adapting

    @property
    def head(self) -> CalibrationHead:
        return self.scorer.head

    def as_source(self) -> Scorer:
        """The present head, safe from the steps that follow. The backbone's weights are shared."""
        if self.scorer.model is self.head:
            return head_scorer(copy.deepcopy(self.head), self.scorer.backend)
        return sharing_weights(cast(CalibratedCausalLM, self.scorer.model)).scorer

    def restart(self, rows: Table) -> None:
        """Put an untrained head for these rows in the present one's place."""
        is_head_alone = self.scorer.model is self.head
        model = self.scorer if is_head_alone else cast(Model, self.scorer.model)
        self.scorer = with_new_head(model, self._adapting, rows=rows)

    def read(self, rows: Table, grader: GraderSpec, title: str) -> Examples:
        """The one pass: each row is answered if need be, and graded if it can be."""
        folder = Path(self._fitting.output_dir, WORK_FOLDER)
        examples = featurise(self.scorer, rows, folder, self._fitting.decoding, title)
        return examples.with_rows(labels.graded(examples.table, self.scorer.task, grader))

    def select(self, examples: Examples, replies: Sequence[int]) -> Examples:
        """The examples of the rows that had these positions when they were read."""
        if not self.scorer.task.lists_spans:
            return examples.select(replies)
        parts = replies_in(examples.table)
        return examples.select([index for reply in replies for index in parts[reply]])

    def teachable(self, examples: Examples) -> Examples:
        """Those whose label can teach the head something."""
        task = self.scorer.task
        return examples.select([i for i, row in enumerate(examples.table) if has_label(row) and not task.is_void(row)])

    def fit(self, examples: Examples, held_out: float = 0.0, *, expect_shift: bool = False) -> float:
        """Train the untrained head on labelled examples, and return its cross-validated Brier score."""
        args = copy.copy(self._fitting)
        args.expect_shift = expect_shift
        model, examples = cast(Model, self.scorer.model), replace(examples, made_for=self.scorer)
        train_source(model, examples, args, held_out=held_out, quiet=True)
        return float(self.head.config.training["cross_validated_brier"])

    def adapt(self, examples: Examples, source: Scorer | None, panel: Panel | None) -> None:
        """Train the untrained head on what the source and a prepared panel say of the examples."""
        taught = teach(replace(examples, made_for=self.scorer), self._adapting, source, panel)
        train_target(taught, self._adapting, quiet=True)

    def correct(self, examples: Examples) -> float:
        """Correct the head, trained or not, on labelled examples, and return its cross-validated Brier score."""
        examples = labelled_examples(examples, self.head)
        if not self.head.is_trained:
            standardise_on(self.head, examples.features)
        return correct(self.head, examples)

    def scored(self, examples: Examples) -> Table:
        """One row a reply, as `score` would give it."""
        return scored_replies(examples, self.head)
