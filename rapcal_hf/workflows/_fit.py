"""The source stage: from labelled questions to a saved head."""

from collections.abc import Mapping, Sequence
from typing import Any

from peft import PeftConfig
from transformers.trainer_utils import IntervalStrategy, SaveStrategy

from rapcal_hf.data import Data, ReadOptions
from rapcal_hf.data.splits import split_by_question
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.training import labels
from rapcal_hf.training.callbacks import SaveEachEpochCallback, silence_logs
from rapcal_hf.training.em import EMCalibrationConfig, EMCalibrationTrainer
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise
from rapcal_hf.workflows import _runs
from rapcal_hf.workflows._grade import resolve_grader

HELD_OUT_SHARE = 0.2


def fit(
    data: Data | Sequence[Data],
    *,
    model: Any = None,
    out: _runs.Folder | None = None,
    args: EMCalibrationConfig | None = None,
    peft_config: PeftConfig | bool | None = None,
    held_out: float = HELD_OUT_SHARE,
    grader: GraderSpec = "default",
    model_options: Mapping[str, Any] | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
    **settings: Any,
) -> Model:
    """Train a head on labelled rows, answering and grading first where those columns are missing.

    Returns the model with its new head. The held-out figures are in the head's `config.training`.

    Args:
        data: A table in any form that `answer` takes, or a list of them, one for each domain.
        model: The backbone, by name or loaded. Without one the head reads `token_probs` or `raw_confidence`.
        out: The folder to save in. A run that was stopped goes on from what it left there.
        args: The trainer's config. Its fields, such as `preset="paper"`, can be given as `settings` instead.
        peft_config: A LoRA to train too; True for the paper's, False for none. By default the preset decides.
        held_out: The share of questions that are kept out of training, for honest figures and for `threshold`.
        grader: Decides `correct` where it is not given.
        model_options: For `CalibratedCausalLM.from_pretrained`.
        options: How to read `data`.
        force: Whether `out` may be a folder with other files in it, or an input.
    """
    decide, table = resolve_grader(grader), _runs.read_all(data, options)
    labels.require_labels_or_gold(table)
    if all(row.get("correct") is not None for row in table):
        labels.require_both_classes(table)
    split_by_question(table[:1], held_out)  # Refuses a bad share before any work is done.
    with _runs.head_folder(out, force=force, inputs=[model]) as folder:
        args = _runs.config_in(folder, args, EMCalibrationConfig, settings)
        lora = _runs.resolve_lora(peft_config, args)
        loaded = _runs.model_with_new_head(model, table, args, lora, model_options)
        examples = featurise(loaded, table, folder / WORK_FOLDER, args.inference_batch_size, "Answering")
        graded = examples.with_rows(grade_rows(examples.table, decide))
        trainer = train_source(loaded, graded, args, lora, held_out)
        was_graded = any(row.get("correct") is None and row.get("answers") for row in table)
        trainer.head.config.grader = decide.name if was_graded else None
        _runs.save_trained(trainer)
    return loaded


def train_source(
    model: Model,
    examples: Examples,
    args: EMCalibrationConfig,
    lora: PeftConfig | None = None,
    held_out: float = HELD_OUT_SHARE,
    *,
    quiet: bool = False,
) -> EMCalibrationTrainer:
    """Hold some questions out, train on the rest, and measure."""
    labelled = labels.labelled_positions(examples.table)
    parts = split_by_question(examples.table.select(labelled), held_out, args.seed)
    training, validation = (examples.select([labelled[i] for i in part]) for part in parts)
    callbacks = []
    if len(validation) and args.eval_strategy == IntervalStrategy.NO and not args.load_best_model_at_end:
        args.eval_strategy = IntervalStrategy.EPOCH
        # The paper keeps its last cycle, and a head that is solved once has only one.
        has_choice = args.em_cycles != 1 or lora is not None or not args.solve_head
        if has_choice and args.preset != "paper" and args.save_strategy != SaveStrategy.NO:
            args.load_best_model_at_end, args.metric_for_best_model, args.greater_is_better = (
                True,
                "brier",
                False,
            )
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
    _runs.train_resumably(trainer)
    if len(validation):
        _runs.record_held_out(trainer.head, validation.table, trainer.predict(validation).predictions, args.n_bins)
    return trainer
