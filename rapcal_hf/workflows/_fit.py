"""The source stage: from labelled questions to a saved head."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from peft import PeftConfig
from transformers.trainer_utils import IntervalStrategy, SaveStrategy

from rapcal_hf.data import Data, ReadOptions
from rapcal_hf.data.splits import CHOSEN_AMONG, as_held_out, few_groups_warning, split_by_question
from rapcal_hf.grading.graders import GraderSpec, checked_grader
from rapcal_hf.heads.task_of import checked_task
from rapcal_hf.scoring.choice import ChoiceScorer
from rapcal_hf.training import labels
from rapcal_hf.training.callbacks import SaveEachEpochCallback, silence_logs
from rapcal_hf.training.em import EMCalibrationConfig, EMCalibrationTrainer
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, head_of
from rapcal_hf.training.span_rows import by_reply, one_a_reply
from rapcal_hf.training.start import ModelLike
from rapcal_hf.workflows._choices import fit_choices, read_choices
from rapcal_hf.workflows._head_folder import Folder, head_folder
from rapcal_hf.workflows._head_runs import (
    config_of,
    examples_for,
    new_scorer,
    options_for_new_head,
    origin_of,
    read_all,
    record_held_out,
    resolve_lora,
    save_head,
)
from rapcal_hf.workflows._models import ModelOptions
from rapcal_hf.workflows._resumable_training import save_trained, train_resumably
from rapcal_hf.workflows._training_run import TrainingRun

logger = logging.getLogger(__name__)
HELD_OUT_SHARE = 0.2


def fit(
    data: Data | Sequence[Data],
    *,
    model: ModelLike | None = None,
    out: Folder | None = None,
    args: EMCalibrationConfig | None = None,
    peft_config: PeftConfig | bool | None = None,
    held_out: float = HELD_OUT_SHARE,
    grader: GraderSpec = "default",
    task: str | None = None,
    choices: Sequence[str] | None = None,
    schema: object = None,
    model_options: ModelOptions | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
    **settings: Any,
) -> Model:
    """Train a head on labelled rows, answering and grading first where those columns are missing.

    Returns the model with its new head. The held-out figures are in the head's `config.training`.

    Args:
        data: A table in any form that `answer` takes, or a list of them, one for each domain.
        model: The backbone, by name or loaded, or a `Backend`. Without one the head reads `token_probs` or
            `raw_confidence`.
        out: The folder to save in. A run that was stopped goes on from what it left there.
        args: The trainer's config. Its fields, such as `preset="paper"`, can be given as `settings` instead.
        peft_config: A LoRA to train too; True for the paper's, False for none. By default the preset decides.
        held_out: The share of questions that are kept out of training, for honest figures and for `threshold`.
        grader: Decides `correct` where it is not given.
        task: What is asked and judged, by default `short`.
        choices: The options of rows that have none of their own, for the task `choice`.
        schema: The same for `json`: a JSON Schema, its file, or a pydantic class.
        model_options: For `CalibratedCausalLM.from_pretrained`.
        options: How to read `data`.
        force: Whether `out` may hold an input, other files, edits, or the checkpoints of another run.

    >>> marked = [{"raw_confidence": n / 100, "correct": n % 10 < n / 10} for n in range(100)]
    >>> fit(marked, disable_tqdm=True).config.training["held_out"]["n"]
    20
    """
    grader, table = checked_grader(grader), read_all(data, options)
    args = config_of(args, EMCalibrationConfig, settings)
    model_options = options_for_new_head(args, model_options, task, choices=choices, schema=schema)
    asked = checked_task(model, model_options, table)
    labels.require_usable_grader(grader, asked)
    labels.require_labels_or_gold(table, asked)
    if not asked.lists_spans and all(row.get("correct") is not None for row in table):
        labels.require_both_classes(table)
    split_by_question(table[:1], held_out)  # Refuses a bad share before any work is done.
    lora = resolve_lora(peft_config, args)
    grading = {"held_out": held_out, "grader": asked.grader_for(grader).name}
    run = TrainingRun.of(table, args, lora, model_options, force=force, model=model, **grading)
    with head_folder(out, origin_of("fit", table, asked, grader), force=force, models=[model], run=run) as folder:
        args.output_dir = str(folder)
        scorer = new_scorer(model, table, args, lora, model_options)
        if isinstance(scorer, ChoiceScorer):
            fit_choices(scorer, read_choices(scorer, table, folder / WORK_FOLDER, args.decoding), args, held_out)
            save_head(scorer, table, folder, force=force)
            return cast(Model, scorer.model)
        examples, decide = examples_for(scorer, table, args), scorer.task.grader_for(grader)
        graded = examples.with_rows(labels.graded(examples.table, scorer.task, decide))
        trainer = train_source(cast(Model, scorer.model), graded, args, lora, held_out, run=run)
        was_graded = any(row.get("correct") is None and row.get("answers") for row in table)
        trainer.head.config.grader = decide.name if was_graded else None
        save_trained(trainer)
    return cast(Model, scorer.model)


def train_source(
    model: Model,
    examples: Examples,
    args: EMCalibrationConfig,
    lora: PeftConfig | None = None,
    held_out: float = HELD_OUT_SHARE,
    *,
    run: TrainingRun | None = None,
    quiet: bool = False,
) -> EMCalibrationTrainer:
    """Hold some questions out, train on the rest, and measure."""
    labelled = examples.select(labels.labelled_positions(examples.table))
    by_passage = run is None or run.settle_split(Path(args.output_dir))
    training, measured = map(
        labelled.select, split_by_question(labelled.table, held_out, args.seed, by_passage=by_passage)
    )
    if held_out and not len(measured):
        logger.warning("All rows ask one question or share one `group`, so none is held out and nothing is measured.")
    elif held_out and (warning := few_groups_warning(one_a_reply(labelled.table))):
        logger.warning("%s", warning)
    # A span whose own label is unknown is still scored, for the figures of its reply.
    validation = measured.select([i for i, row in enumerate(measured.table) if row.get("correct") is not None])
    callbacks = []
    if len(validation) and args.eval_strategy == IntervalStrategy.NO and not args.load_best_model_at_end:
        args.eval_strategy = IntervalStrategy.EPOCH
        # The paper keeps its last cycle, and a head that is solved once has only one.
        has_choice = args.em_cycles != 1 or lora is not None or not args.solve_head
        if has_choice and args.preset != "paper" and args.save_strategy != SaveStrategy.NO:
            args.load_best_model_at_end, args.metric_for_best_model, args.greater_is_better = True, "brier", False
            callbacks.append(SaveEachEpochCallback())
    trainer = EMCalibrationTrainer(
        model,
        args,
        train_dataset=training,
        eval_dataset=validation if len(validation) else None,
        peft_config=lora,
        callbacks=callbacks,
    )
    if quiet:
        silence_logs(trainer)
    train_resumably(trainer, run)
    if len(measured):
        replies = by_reply(measured.table, head_of(model), trainer.predict(measured).predictions)
        if replies := replies.select(i for i, row in enumerate(replies) if row.get("correct") is not None):
            rows = as_held_out(replies, among=one_a_reply(labelled.table))
            epochs = {entry["step"] for entry in trainer.state.log_history if "eval_loss" in entry}
            if args.load_best_model_at_end and len(epochs) > 1:
                rows = [{**row, CHOSEN_AMONG: len(epochs)} for row in rows]
            record_held_out(trainer.head, rows, args.n_bins)
    return trainer
