"""From a model to a head in one call, with whatever rows, labels and teachers there are."""

import copy
import logging
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE
from rapcal_hf.core.checks import check_count
from rapcal_hf.core.passages import has_context
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import Data, ReadOptions, Table, write_table
from rapcal_hf.data.failures import can_skip_failed
from rapcal_hf.data.sample import SOURCE_ROWS, mixed_sample
from rapcal_hf.data.splits import key_without_options
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec, checked_grader
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.edits import saving_head
from rapcal_hf.heads.records import record_traffic
from rapcal_hf.heads.storage import HELD_OUT_FILE, SCORED_FILE
from rapcal_hf.heads.task_of import checked_task, config_of, task_of
from rapcal_hf.modeling.opening import Model, ModelLike, ModelOptions, open_for_training, processes, snapshot
from rapcal_hf.readers.columns import column_to_read
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import with_task
from rapcal_hf.tasks.labelling import span_labels
from rapcal_hf.tasks.unanswered import require_no_stray_labels
from rapcal_hf.teachers import TeacherConfig
from rapcal_hf.teachers.ensemble import Ensemble
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.estimator import HELD_OUT_SHARE, Estimator
from rapcal_hf.training.labels import labels_or_gold, require_enough_to_adapt, untrainable_positions, with_answers
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.training.start import with_new_head
from rapcal_hf.training.supervision import SourceLike, Supervision, open_source
from rapcal_hf.workflows._calibrate_plan import FEWEST_ROWS, Plan, plan_for
from rapcal_hf.workflows._calibrate_verdict import History, verdict_of
from rapcal_hf.workflows._head_folder import Folder, head_folder, require_replaceable_rows
from rapcal_hf.workflows._head_runs import ESTIMATORS, grader_used, new_scorer, origin_of, read_given
from rapcal_hf.workflows._supervision import TeacherLike, as_list, open_ensemble

logger = logging.getLogger(__name__)
_SCORE = ("confidence", "abstain", "scored_by")


@can_skip_failed
def calibrate(
    data: Data | Sequence[Data] | None = None,
    *,
    model: ModelLike | None = None,
    out: Folder | None = None,
    task: str | None = None,
    choices: Sequence[str] | None = None,
    schema: object = None,
    source: SourceLike | None = None,
    teachers: TeacherLike | Sequence[TeacherLike] | None = None,
    teacher_config: TeacherConfig | None = None,
    encoder: bool = True,
    bundled_rows: int = SOURCE_ROWS,
    held_out: float = HELD_OUT_SHARE,
    grader: GraderSpec = "default",
    sampling_temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int = 0,
    batch_size: int = DEFAULT_BATCH_SIZE,
    model_options: ModelOptions | None = None,
    skip_failed: bool = False,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Model:
    """Train a head on the task's bundled rows, adapt it to `data`, and use any labels in `data`.

    Returns the model with its new head. Its `verdict` says what the head was trained on, what was measured, and what
    to do next. `out` also gets `scored.jsonl`: the rows of `data` with their answers and confidences.

    Args:
        data: Rows like those that the model will get, or a list of such tables. Any of them may have a `prediction`,
            and a label or gold in a form that the task supports.
        model: The backbone, by name or loaded. A head brings its prompt and task, and is the source in place of the
            bundled rows. Without a model the head reads `token_probs` or `raw_confidence`, or under `chat` and `json`
            just the `prediction`.
        out: The folder to save in. A stopped run resumes from there.
        task: The task's name, by default `short`.
        choices: The default options for the task `choice`, used by rows that have none.
        schema: The default schema for the task `json`: a JSON Schema, its file, or a pydantic class.
        source: It scores the rows of `data`, as in `adapt`, and replaces the bundled rows.
        teachers: They judge the rows of `data`, as in `adapt`.
        teacher_config: The model at a teacher's URL, the cap on the cost, and the tolerated failure rate.
        encoder: Whether a `chat` or `json` head starts from its task's ready head, and so runs an entailment encoder.
        bundled_rows: The maximum number of bundled rows to train on.
        held_out: The fraction of labelled rows that is kept for the metrics and `threshold`, given 100 or more.
        grader: Computes `correct` for the rows of `data` where it is not given.
        sampling_temperature: Above 0, the answers are sampled. Use the temperature that you will deploy with.
        top_p: Sample only among the likeliest tokens that together reach this probability.
        seed: The seed for sampling and for the splits.
        batch_size: The batch size when the backbone answers or reads.
        model_options: Passed to `CalibratedCausalLM.from_pretrained`, such as `dtype` or `instruction`.
        skip_failed: Go on past rows that cannot be used, and count them.
        options: How to read `data`.
        force: Write to `out` even if it holds an input, other files or edits.

    >>> labelled = [{"raw_confidence": n / 200, "correct": n % 10 < n / 20} for n in range(200)]
    >>> calibrate(labelled).verdict.commands
    ['rapcal threshold --model path/to/head --data path/to/head/held_out.jsonl --max-error 0.2']
    """
    check_count(bundled_rows, "bundled_rows")
    grader, teachers = checked_grader(grader), as_list(teachers)
    model_options = with_task(model_options, task, choices=choices, schema=schema)
    every_row = Table([]) if data is None else read_given(data, options)
    rows = every_row and with_answers(every_row)
    asked = checked_task(model, model_options, rows) if rows else task_of(model, model_options)
    asked.check_training(grader)
    is_taught = bool(teachers) or source is not None
    if model is None and encoder and not is_taught and _needs_ready_head(rows, asked):
        model = asked.ready_head
    given = config_of(model, model_options)
    reads = column_to_read(rows, asked) if model is None else given and given.reads
    needs_context = reads == "prediction" and asked.ready_head is not None
    plan = plan_for(rows, asked, held_out, seed, has_teachers=is_taught, needs_context=needs_context, given=given)
    _check(model, rows, asked, plan, has_teachers=is_taught, needs_context=needs_context)
    if is_taught and ESTIMATORS[asked.head_type].needs_supervision:
        cap = teacher_config.max_rows if teachers and teacher_config else None
        require_enough_to_adapt(rows.select(plan.adapting), cap)
    elif rows and given and given.training and not plan.labelled and not plan.adapting:
        require_enough_to_adapt(rows)  # There would be nothing else to do with them.
    origin, tables = origin_of("calibrate", rows, asked, grader), (HELD_OUT_FILE, SCORED_FILE)
    with head_folder(out, origin, force=force, models=[model, source, *teachers], tables=tables) as folder:
        # The passes are stored, and training on their features takes seconds, so there are no checkpoints.
        shared: dict[str, Any] = {"output_dir": str(folder), "save_strategy": "no", "disable_tqdm": True, "seed": seed}
        shared |= {"sampling_temperature": sampling_temperature, "top_p": top_p, "inference_batch_size": batch_size}
        fitting, adapting = (kind(**shared, encoder=encoder) for kind in (EMCalibrationConfig, RankPushConfig))
        if source is not None:
            source = open_source(source, {}, model, model_options)
            source.check(rows, answered=model is None)
        if ensemble := open_ensemble(teachers, teacher_config, model_options, options):
            ensemble.check(rows.select(plan.adapting), asked, answered=model is None)
        if model is None:
            scorer = new_scorer(None, rows, fitting, None, model_options)
        else:
            scorer = open_for_training(model, model_options)
        estimator = ESTIMATORS[asked.head_type](scorer, folder, fitting.decoding)
        history = History(asked, plan, fitting.decoding, has_teachers=bool(teachers))
        if rows:
            scorer.check(rows, answered=False)
        if skip_failed:
            scorer.check_lengths(rows)
        if rows and scorer.head.is_trained:
            fitting.encoder = adapting.encoder = _keeps_encoder(scorer.head.config, plan, encoder)
        if source is not None or (rows and scorer.head.is_trained):
            history.starts_from_head = plan.needs_source
        elif plan.needs_source:
            _learn_from_bundled(estimator, rows, bundled_rows, fitting, history)
        if rows:
            _learn_from_rows(estimator, rows, source, ensemble, grader, (fitting, adapting), history)
        if not force:  # Someone may have begun to label the earlier rows meanwhile.
            require_replaceable_rows(folder / SCORED_FILE, origin)
        _save(estimator, history, every_row, force=force)
    estimator.head.name_or_path = None if out is None else str(out)
    return cast(Model, estimator.scorer.model)


def _needs_ready_head(rows: Table, task: Task) -> bool:
    """Whether a run without a model starts from the task's ready head: its rows lack probabilities, or labels."""
    if not (task.ready_head and _any_context(rows, task)):
        return False
    return column_to_read(rows) is None or not any(labels_or_gold(rows, task))


def _any_context(rows: Table, task: Task) -> bool:
    return any(map(has_context, task.shown_rows(rows)))


def _keeps_encoder(given: HeadConfig, plan: Plan, wanted: bool) -> bool:
    """Whether the head that replaces a trained one has the encoder. Adapted to one without, it would unlearn it."""
    if not Task.named(given.task).ready_head:
        return wanted
    if wanted and not given.readers:
        logger.info("The given head has no encoder, so the new one has none. For that, give its backbone as --model.")
    if given.readers and not wanted and plan.needs_source and not plan.adapting:
        raise InputError(f"The given head has the encoder. Training one without it takes {FEWEST_ROWS} rows.")
    return wanted and bool(given.readers)


def _check(
    model: ModelLike | None, rows: Table, task: Task, plan: Plan, *, has_teachers: bool, needs_context: bool
) -> None:
    """Reject what can be rejected before the model loads."""
    if not rows:
        if model is None:
            raise InputError(
                "Give --model, the id or folder of a language model. For one behind an API, give --data with its "
                "`token_probs` or `raw_confidence`, and some labels or a --teacher."
            )
        if has_teachers:
            raise InputError("A teacher or a source judges your own rows, not the bundled ones. Give --data too.")
    elif needs_context and not _any_context(rows, task):
        raise InputError(
            f"No row of {rows.source} has a `context`, and a head without a model has nothing else to judge a reply "
            "by. Add the passages, or give a language model as --model."
        )
    elif column_to_read(rows) is None and model is not None and not needs_context:
        task.shown_rows(rows).require("question")
        require_no_stray_labels(rows)
    elif model is None and (column := column_to_read(rows, task)) and not (plan.labelled or has_teachers):
        raise InputError(
            f"{rows.source} has no labels, and nothing is bundled for a head on `{column}`, whose meaning differs "
            "from model to model. Add `correct` to some rows (`rapcal pick` draws 64), or give a --teacher, such as "
            "column:NAME with a stronger model's answers. Or give --model, a local one that reads these answers."
        )


def _learn_from_bundled(
    estimator: Estimator[Any], rows: Table, size: int, args: EMCalibrationConfig, history: History
) -> None:
    """Leave the model with a head that is fitted on the task's bundled rows, or else with an untrained one."""
    task = estimator.scorer.task
    if estimator.scorer.reads_a_column or not task.sources:
        if not rows:
            what = f"a head on `{estimator.head.config.reads}`" if task.sources else f"the task `{task.name}`"
            raise InputError(f"No rows are bundled for {what}. Give --data, with some labels or a --teacher.")
        return
    # The user's conversations may change the prompt, and both passes must have the same.
    _reset(estimator, rows, args)
    # A question of the user's must stay unseen by the head, or the metrics on it would be optimistic.
    own, bundled = set(map(key_without_options, rows)), mixed_sample(task.sources, size)
    bundled = bundled.select(i for i, row in enumerate(bundled) if key_without_options(row) not in own)
    if estimator.head.config.pretrained and history.plan.adapting and not _any_context(rows, task):
        # The head is only the source for these rows, and they must not cost the encoder's download.
        bundled = bundled.select(i for i, row in enumerate(task.shown_rows(bundled)) if not has_context(row))
    if not bundled:
        return
    read, args = estimator.read(bundled, title="Bundled rows"), copy.copy(args)
    history.bundled, args.expect_shift = estimator.predict(read), True
    if estimator.can_fit(read):
        estimator.fit(read, args, HELD_OUT_SHARE)
        estimator.head.config.training["bundled"] = True
        history.learned_from_bundled = len(bundled) - len(estimator.head.record.held_out)


def _learn_from_rows(
    estimator: Estimator[Any],
    rows: Table,
    source: Scorer | None,
    teachers: Ensemble | None,
    grader: GraderSpec,
    configs: tuple[EMCalibrationConfig, RankPushConfig],
    history: History,
) -> None:
    """Adapt the current head and correct it, or else fit a new one, whichever cross-validates better."""
    plan, task, (fitting, adapting) = history.plan, estimator.scorer.task, configs
    if source is None and plan.adapting and estimator.head.is_trained:
        source = snapshot(estimator.scorer)
    if plan.adapting or not plan.needs_source:
        _reset(estimator, rows, fitting)
    if teachers is not None:
        scorer, asked = estimator.scorer, rows.select(plan.adapting)
        teachers.prepare(scorer, asked, source, history.decoding, answered=scorer.reads_a_column)
    read, supervision = estimator.read(rows, grader, "Your rows"), Supervision(source, teachers)
    labelled = estimator.trainable(read.select(plan.labelled))
    history.labels = len(labelled)
    # Each candidate infers missing span labels in its own way, and then their scores are not comparable.
    is_contest = plan.needs_source and not np.isnan(span_labels(labelled.table, task)).any()
    if plan.tries_fit and estimator.can_fit(labelled) and (is_contest or not supervision):
        estimator.fit(labelled, fitting)
        history.fitted_brier = estimator.head.config.training["cross_validated_brier"]
    if is_contest or history.fitted_brier is None:
        if history.fitted_brier is not None:
            _reset(estimator, rows, fitting)
        if supervision:
            estimator.adapt(read.select(plan.adapting), adapting, supervision)
        if labelled:
            history.corrected_brier = estimator.recalibrate(labelled)
            estimator.head.config.training.pop("bundled", None)
        if history.fit_wins:
            _reset(estimator, rows, fitting)
            estimator.fit(labelled, fitting)
    config = estimator.head.config
    config.grader = grader_used(rows.select(plan.labelled), task, grader) or config.grader
    history.scored = scored = estimator.predict(read)
    if plan.adapting or labelled:
        record_traffic(config, scored)
    among = scored.select([*plan.labelled, *plan.held_out])
    history.is_held_out = estimator.measure(scored.select(plan.held_out), among)


def _reset(estimator: Estimator[Any], rows: Table, args: EMCalibrationConfig) -> None:
    """Replace the estimator's head by an untrained one for these rows."""
    estimator.scorer = with_new_head(estimator.scorer, args, rows=rows)


def _save(estimator: Estimator[Any], history: History, rows: Table, *, force: bool) -> None:
    head, folder = estimator.head, estimator.folder
    history.ready_head = head.config.pretrained
    head.config.training["verdict"] = verdict_of(history, head).stored(head.fingerprint)
    head.record.umask |= rows.umask
    if processes().is_main_process:
        with saving_head(folder, force=force) as staged:  # The head and its rows are replaced together.
            estimator.scorer.model.save_pretrained(staged)
            if history.scored:
                scored = history.scored.with_rows(head.stamped(history.scored))  # It has been measured since.
                done, left_out = iter(head.record.with_training_flag(scored)), untrainable_positions(rows)
                kept = (without_columns(row, _SCORE) if i in left_out else next(done) for i, row in enumerate(rows))
                write_table(rows.with_rows(kept), staged / SCORED_FILE)
