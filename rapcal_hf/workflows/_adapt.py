"""The target stage: from unlabelled questions and a black-box source, or teachers, to a saved head."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from peft import PeftConfig

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import Data, ReadOptions, Row, Table
from rapcal_hf.data.output import Origin
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.table import without_columns
from rapcal_hf.heads.adaptation import assess_adaptation
from rapcal_hf.heads.task_of import checked_task, task_of
from rapcal_hf.heads.teaching import Teaching
from rapcal_hf.scoring.choice import ChoiceScorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.teachers import TeacherConfig
from rapcal_hf.teachers.panel import Panel
from rapcal_hf.training.callbacks import silence_logs
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise, scored_replies
from rapcal_hf.training.rank_push import (
    RankPushConfig,
    RankPushTrainer,
    require_scored_predictions,
    source_confidence,
    without_labels,
)
from rapcal_hf.training.span_rows import by_reply, by_span, one_a_reply, replies_in, with_opinion
from rapcal_hf.training.start import ModelLike
from rapcal_hf.workflows._choices import adapt_choices, read_choices
from rapcal_hf.workflows._head_folder import Folder, head_folder
from rapcal_hf.workflows._head_runs import (
    config_of,
    examples_for,
    new_scorer,
    options_for_new_head,
    read_all,
    resolve_lora,
    save_head,
)
from rapcal_hf.workflows._models import ModelOptions, SourceLike, open_source
from rapcal_hf.workflows._resumable_training import save_trained, train_resumably
from rapcal_hf.workflows._samples import scoring_head
from rapcal_hf.workflows._teachers import TeacherLike, as_list, open_panel, stored_opinions
from rapcal_hf.workflows._training_run import TrainingRun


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
    options: ReadOptions | None = None,
    force: bool = False,
    **settings: Any,
) -> Model:
    """Train a head for a new domain or model. `correct` and `answers` are dropped as soon as they are read.

    Returns the model with its new head. The closing report is in the head's `config.training["adaptation"]`.

    Args:
        data: The target's rows: `question`, and without a `source` or teachers also `prediction` and `confidence`.
        model: The backbone that will be deployed. It answers the rows that have no prediction.
        source: What scores the target model's answers: a head, by name or loaded; the URL of `rapcal serve`; a
            `Scorer`; or a function that takes rows and returns their probabilities.
        teachers: Beside the source or in its place: `samples`, `samples:N`, a model or a head (by name or loaded), a
            URL, `nli`, `nli:ID`, `column:NAME`, `package.module:function`, a function or a `Scorer`. Their opinions
            are kept in `out`, so that a rerun does not ask again.
        teacher_config: The model at a teacher's URL, the cap on the cost, and what may fail.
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
    table = without_labels(given)
    args = config_of(args, RankPushConfig, settings)
    model_options = options_for_new_head(args, model_options, task, choices=choices, schema=schema)
    teachers = as_list(teachers)
    # A choice head learns from the bare rows too.
    if source is None and not teachers and not task_of(model, model_options).has_options:
        require_scored_predictions(table)
        scoring_head(table)  # Ranks mean nothing across heads.
    lora, origin = resolve_lora(peft_config, args), Origin("adapt", given, lambda: [given])
    run = TrainingRun.of(table, args, lora, model_options, force=force, model=model, source=source)
    with head_folder(out, origin, force=force, models=[model, source, *teachers], run=run) as folder:
        args.output_dir = str(folder)
        scorer = None if source is None else open_source(source, source_options or {}, model, model_options)
        if scorer is not None:
            scorer.check(table, answered=model is None)
        checked_task(model, model_options, table)
        panel = open_panel(teachers, teacher_config, model_options, options)
        target = new_scorer(model, table, args, lora, model_options)
        if panel is not None:
            panel.prepare(target, table, scorer, args.decoding, answered=model is None)
        if isinstance(target, ChoiceScorer):
            read = read_choices(target, table, folder / WORK_FOLDER, args.decoding)
            adapt_choices(target, read, folder, scorer, panel)
            save_head(target, table, folder, force=force)
            return cast(Model, target.model)
        taught = teach(examples_for(target, table, args), args, scorer, panel)
        del scorer, panel  # Their backbones may be large, and training needs the memory.
        save_trained(train_target(taught, args, lora, run=run))
    return cast(Model, target.model)


class Taught(NamedTuple):
    """Examples with the confidences to learn, and what is known of where those came from."""

    examples: Examples
    atc_threshold: float | None = None
    distance: dict[str, float] | None = None
    teachers: Sequence[Teaching] = ()


def teach(examples: Examples, args: RankPushConfig, source: Scorer | None, panel: Panel | None) -> Taught:
    """Give a new head's examples the confidences of the source and of a prepared panel. Neither sees a label."""
    target, folder = cast(HeadScorer, examples.made_for), Path(args.output_dir)
    task, head = target.task, target.head
    examples = examples.with_rows(without_labels(examples.table)).without_void(task)
    taught = Taught(examples)
    if source is not None:
        replies = one_a_reply(examples.table)
        opinions, distance = _opinions(source, replies, examples, target, folder / WORK_FOLDER, args.decoding)
        scored = examples.with_rows(by_span(replies.with_rows(map(with_opinion, replies, opinions)), task))
        taught = Taught(scored, source.atc_threshold, distance)
    if panel is None:
        return taught
    spans = taught.examples.table
    own = head.predict(examples.features) if source is None else [row["confidence"] for row in spans]
    replies = by_reply(spans, head, own)
    lesson = panel.teach(replies, folder)
    if all(teacher["trust"] == "left out" for teacher in lesson.teachers) and source is not None:
        return taught._replace(teachers=lesson.teachers)
    places = replies_in(spans) if task.lists_spans else [[index] for index in range(len(spans))]
    judged = [index for index, row in enumerate(lesson.rows) if row is not None]
    rows = by_span(replies.select(judged).with_rows(filter(None, lesson.rows)), task)
    examples = examples.select([place for index in judged for place in places[index]]).with_rows(rows)
    # The source's ATC threshold is on the scale of its own confidences, not of these.
    return Taught(examples, None, taught.distance, lesson.teachers)


def train_target(
    taught: Taught,
    args: RankPushConfig,
    lora: PeftConfig | None = None,
    *,
    run: TrainingRun | None = None,
    quiet: bool = False,
) -> RankPushTrainer:
    """Train the head that the examples were made for, and record how it was adapted. Nothing is saved."""
    args, target = copy.copy(args), cast(HeadScorer, taught.examples.made_for)
    if args.atc_threshold is None:
        args.atc_threshold = taught.atc_threshold
    trainer = RankPushTrainer(target.model, args, train_dataset=taught.examples, peft_config=lora)
    if quiet:
        silence_logs(trainer)
    train_resumably(trainer, run)
    training, confidence = trainer.head.config.training, source_confidence(trainer.examples.table)
    training["adaptation"] = assess_adaptation(confidence, trainer.training_confidence(), taught.distance)
    if taught.teachers:
        training["teachers"] = list(taught.teachers)
    return trainer


def _opinions(
    source: Scorer, replies: Table, examples: Examples, target: HeadScorer, work_folder: Path, decoding: Decoding
) -> tuple[Sequence[Row], dict[str, float] | None]:
    """Each reply as the source scores it and, for a head, how far the replies lie from its training rows."""
    if not isinstance(source, HeadScorer):
        if target.task.lists_spans:  # As whole replies, without the columns that mark a span's row.
            replies = scored_replies(examples, target.head)
            replies = replies.with_rows(without_columns(row, ("confidence", "scored_by")) for row in replies)
        return stored_opinions(source, replies, work_folder), None
    if source.reader_digest() != target.reader_digest():
        examples = featurise(source, replies, work_folder, decoding, "Scoring")
    head = source.head
    scored = by_reply(examples.table, head, head.predict(examples.features))
    opinions = [with_confidence(row, row["confidence"], seen=head.record.has_seen(row)) for row in scored]
    return opinions, head.distance_from_training(examples.features)
