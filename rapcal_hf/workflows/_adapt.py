"""The target stage: from unlabelled questions and a source, or teachers, to a saved head."""

import logging
from collections.abc import Sequence
from typing import Any, cast

from peft import PeftConfig

from rapcal_hf.data import Data, ReadOptions
from rapcal_hf.data.failures import can_skip_failed
from rapcal_hf.data.output import Origin
from rapcal_hf.heads.task_of import checked_task, task_of
from rapcal_hf.modeling.opening import Model, ModelLike, ModelOptions
from rapcal_hf.tasks.choosing import with_task
from rapcal_hf.teachers import TeacherConfig
from rapcal_hf.training.labels import require_enough_to_adapt, without_labels
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.training.run import TrainingRun
from rapcal_hf.training.supervision import SourceLike, Supervision, open_source, require_scored_predictions
from rapcal_hf.workflows._head_folder import Folder, head_folder
from rapcal_hf.workflows._head_runs import ESTIMATORS, new_scorer, read_all, training_setup
from rapcal_hf.workflows._samples import scoring_head
from rapcal_hf.workflows._supervision import TeacherLike, as_list, open_ensemble

logger = logging.getLogger(__name__)


@can_skip_failed
def adapt(
    data: Data | Sequence[Data],
    *,
    model: ModelLike | None = None,
    out: Folder | None = None,
    source: SourceLike | None = None,
    teachers: TeacherLike | Sequence[TeacherLike] | None = None,
    teacher_config: TeacherConfig | None = None,
    args: RankPushConfig | None = None,
    peft_config: PeftConfig | bool | None = None,
    task: str | None = None,
    choices: Sequence[str] | None = None,
    schema: object = None,
    model_options: ModelOptions | None = None,
    source_options: ModelOptions | None = None,
    skip_failed: bool = False,
    options: ReadOptions | None = None,
    force: bool = False,
    **settings: Any,
) -> Model:
    """Train a head for a new domain or model. `correct` and `answers` are dropped as soon as they are read.

    Returns the model with its new head. The adaptation report is in the head's `config.training["adaptation"]`.

    Args:
        data: The target's rows: `question`, and without a `source` or teachers also `prediction` and `confidence`.
        model: The backbone that will be deployed. It answers the rows that have no prediction.
        source: What scores the target model's answers: a head, by name or loaded; the URL of `rapcal serve`; a
            `Scorer`; or a function that takes rows and returns their probabilities.
        teachers: Used with or instead of the source: `samples`, `samples:N`, a model or a head (by name or loaded),
            a URL, `nli`, `nli:ID`, `column:NAME`, `package.module:function`, a function or a `Scorer`. Their
            opinions are stored in `out`, so that a rerun does not ask again.
        teacher_config: The model at a teacher's URL, the cap on the cost, and the tolerated failure rate.
        source_options: For loading the source, such as its `backbone`; for a URL, `api_key_env`.

    The other arguments are `fit`'s, with `args` a `RankPushConfig`.

    >>> rows = [{"raw_confidence": n / 100} for n in range(1, 100)]
    >>> head = adapt(rows, source=lambda rows: [row["raw_confidence"] / 2 for row in rows], disable_tqdm=True)
    >>> round(head.config.training["adaptation"]["source_mean_confidence"], 2)
    0.25
    >>> head = adapt(rows, teachers=[lambda rows: [row["raw_confidence"] > 0.8 for row in rows]], disable_tqdm=True)
    >>> head.config.training["teachers"][0]["rows"]
    99
    """
    given = read_all(data, options)
    table, teachers = without_labels(given), as_list(teachers)
    model_options = with_task(model_options, task, choices=choices, schema=schema)
    args, lora, model_options = training_setup(RankPushConfig, args, settings, peft_config, model_options)
    asked = task_of(model, model_options)
    estimator_class = ESTIMATORS[asked.head_type]
    if estimator_class.needs_supervision:
        require_enough_to_adapt(table, teacher_config.max_rows if teachers and teacher_config else None)
    if source is None and not teachers and estimator_class.needs_supervision:
        require_scored_predictions(table)
        scoring_head(table)  # Ranks mean nothing across heads.
        if args.pivot is None and args.atc_threshold is None:
            logger.info(
                "Tip: give the source's `atc_threshold` (in its calibration_config.json) as --atc_threshold, or use "
                "--source. Without it the accuracy estimate is the mean confidence, which moves too little."
            )
    run = TrainingRun.of(
        table, asked, args, lora, model_options, force=force, model=model, source=source, skip_failed=skip_failed
    )
    origin, models = Origin("adapt", given, lambda: [given]), [model, source, *teachers]
    with head_folder(out, origin, force=force, models=models, run=run) as folder:
        args.output_dir, supervision = str(folder), Supervision()
        if source is not None:
            supervision.source = open_source(source, source_options or {}, model, model_options)
            supervision.source.check(table, answered=model is None)
        checked_task(model, model_options, table)
        supervision.teachers = open_ensemble(teachers, teacher_config, model_options, options)
        scorer = new_scorer(model, table, args, lora, model_options, run)
        if skip_failed:
            scorer.check_lengths(table)
        if supervision.teachers is not None:
            supervision.teachers.prepare(scorer, table, supervision.source, args.decoding, answered=model is None)
        estimator = estimator_class(scorer, folder, args.decoding, lora, run)
        estimator.adapt(estimator.read(table, title="Answering"), args, supervision)
        estimator.save(table.umask, force=force)
    return cast(Model, scorer.model)
