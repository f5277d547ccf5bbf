"""The target stage: from unlabelled questions and a black-box source to a saved head."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from peft import PeftConfig

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.data import Data, ReadOptions, Row, Table
from rapcal_hf.data.journal import Journal, all_at_once, chunks_of
from rapcal_hf.heads.adaptation import assess_adaptation
from rapcal_hf.heads.task_of import checked_task
from rapcal_hf.scoring.answer import with_confidence
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.scoring.scorer import Scorer
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise
from rapcal_hf.training.rank_push import (
    RankPushConfig,
    RankPushTrainer,
    require_scored_predictions,
    source_confidence,
    without_labels,
)
from rapcal_hf.training.span_rows import by_reply, by_span, one_a_reply, with_opinion
from rapcal_hf.training.start import ModelLike
from rapcal_hf.workflows._head_folder import Folder, head_folder
from rapcal_hf.workflows._head_runs import (
    config_of,
    examples_for,
    new_scorer,
    options_for_new_head,
    read_all,
    resolve_lora,
)
from rapcal_hf.workflows._models import ModelOptions, SourceLike, open_source, processes
from rapcal_hf.workflows._resumable_training import save_trained, train_resumably
from rapcal_hf.workflows._samples import scoring_head


def adapt(
    data: Data | Sequence[Data],
    *,
    model: ModelLike | None = None,
    out: Folder | None = None,
    source: SourceLike | None = None,
    args: RankPushConfig | None = None,
    peft_config: PeftConfig | bool | None = None,
    task: str | None = None,
    model_options: ModelOptions | None = None,
    source_options: ModelOptions | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
    **settings: Any,
) -> Model:
    """Train a head for a new domain or model. `correct` and `answers` are dropped as soon as they are read.

    Returns the model with its new head. The closing report is in the head's `config.training["adaptation"]`.

    Args:
        data: The target's rows: `question`, and without a `source` also `prediction` and `confidence`.
        model: The backbone that will be deployed. It answers the rows that have no prediction.
        source: What scores the target model's answers: a head, by name or loaded; the URL of `rapcal serve`; a
            `Scorer`; or a function that takes rows and returns their probabilities.
        source_options: For loading the source, such as its `backbone`; for a URL, `api_key_env`.

    The other arguments are `fit`'s, with `args` a `RankPushConfig`.

    >>> rows = [{"raw_confidence": n / 100} for n in range(1, 100)]
    >>> head = adapt(rows, source=lambda rows: [row["raw_confidence"] / 2 for row in rows], disable_tqdm=True)
    >>> round(head.config.training["adaptation"]["source_mean_confidence"], 2)
    0.25
    """
    table = without_labels(read_all(data, options))
    args = config_of(args, RankPushConfig, settings)
    model_options = options_for_new_head(args, model_options, task)
    if source is None:
        require_scored_predictions(table)
        scoring_head(table)  # Ranks mean nothing across heads.
    with head_folder(out, force=force, inputs=[model, source]) as folder:
        args.output_dir = str(folder)
        lora, distance = resolve_lora(peft_config, args), None
        teacher = None if source is None else open_source(source, source_options or {}, model, model_options or {})
        if teacher is not None:
            teacher.check(table, answered=model is None)
            args.atc_threshold = teacher.atc_threshold if args.atc_threshold is None else args.atc_threshold
        checked_task(model, model_options, table)
        target = new_scorer(model, table, args, lora, model_options)
        examples = examples_for(target, table, args)
        if teacher is not None:
            replies = one_a_reply(examples.table)
            opinions, distance = _opinions(teacher, replies, examples, target, folder / WORK_FOLDER, args.decoding)
            examples = examples.with_rows(
                by_span(replies.with_rows(map(with_opinion, replies, opinions)), target.task)
            )
            del teacher  # Its backbone may be large, and training needs the memory.
        trainer = RankPushTrainer(target.model, args, train_dataset=examples, peft_config=lora)
        train_resumably(trainer)
        report = assess_adaptation(source_confidence(examples.table), trainer.training_confidence(), distance)
        trainer.head.config.training["adaptation"] = report
        save_trained(trainer)
    return cast(Model, target.model)


def _opinions(
    source: Scorer, replies: Table, examples: Examples, target: HeadScorer, work_folder: Path, decoding: Decoding
) -> tuple[Sequence[Row], dict[str, float] | None]:
    """Each reply as the source scores it and, for a head, how far the replies lie from its training rows."""
    if not isinstance(source, HeadScorer):
        # All processes read the same stored opinions, as they must to train on the same targets.
        journal, step = Journal(None, source.digest(), folder=work_folder), all_at_once(source.score_rows)
        journal.run(chunks_of(replies), step, title="Scoring", total=len(replies), processes=processes())
        return [row for _, rows in journal.outcomes(chunks_of(replies)) for row in rows], None
    if source.reader_digest() != target.reader_digest():
        examples = featurise(source, replies, work_folder, decoding, "Scoring")
    head = source.head
    scored = by_reply(examples.table, head, head.predict(examples.features))
    opinions = [with_confidence(row, row["confidence"], seen=head.record.has_seen(row)) for row in scored]
    return opinions, head.distance_from_training(examples.features)
