"""Training that resumes after a kill. A run is identified by what changes its result, and by nothing else."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from peft import PeftConfig
from transformers.trainer import TRAINER_STATE_NAME

from rapcal_hf.core.keys import VERSION
from rapcal_hf.core.prompt_config import PROMPT_FIELDS
from rapcal_hf.core.store import WORK_FOLDER
from rapcal_hf.data import Table
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.errors import WouldReplaceError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.storage import ADAPTER_FILES, CONFIG_FILE, WEIGHTS_FILE, read_config, read_tensors
from rapcal_hf.modeling.opening import processes
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.registry import task_settings
from rapcal_hf.training import checkpoints
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.trainer import CalibrationTrainer

logger = logging.getLogger(__name__)
# A run that stopped under version 1 of the keys left this in its work folder.
_RUN_FILE_V1 = "run.txt"
# Beside those that a head records, the settings of `TrainingArguments` that change what it learns.
_STOCK_SETTINGS = (
    *("max_steps", "gradient_accumulation_steps", "dataloader_drop_last", "train_sampling_strategy", "data_seed"),
    *("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "max_grad_norm", "neftune_noise_alpha"),
    *("optim", "optim_args", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "bf16", "fp16", "world_size"),
    *("load_best_model_at_end", "metric_for_best_model", "greater_is_better"),
)
_LORA_BOOKKEEPING = ("peft_version", "base_model_name_or_path", "revision", "inference_mode", "auto_mapping")
# They are part of a stored key, so the list stays as it is when other columns become known.
_GIVEN_COLUMNS = (
    *("abstain", "answerable", "answers", "choices", "confidence", "context", "correct", "error_spans", "fields"),
    *("flags", "group", "likelihood", "messages", "prediction", "question", "raw_confidence", "schema", "spans"),
    *("token_probs", "top_probs"),
)
_TRAINED_COLUMNS = (*PROMPT_COLUMNS, "prediction", "token_probs", "raw_confidence", "correct")
_SAMPLED_BYTES = 1 << 20


@dataclass
class TrainingRun:
    """One call of `fit` or `adapt`.

    Attributes:
        parts: What determines its result, by name. Only the parts that both have are compared with a checkpoint's, so
            one that is added later orphans nothing.
        force: Whether other runs' checkpoints may be deleted.
        resumes: The checkpoint that the user has named, if any.
        by_passage: Whether its held-out rows share no passage with its training rows.
    """

    parts: dict[str, object]
    force: bool = False
    resumes: str | None = None
    by_passage: bool = True
    _trainer: CalibrationTrainer | None = field(default=None, init=False)

    @classmethod
    def of(
        cls,
        rows: Table,
        task: Task,
        args: CalibrationConfig,
        lora: PeftConfig | None,
        model_options: Mapping[str, object],
        *,
        force: bool,
        model: object,
        source: object = None,
        skip_failed: bool = False,
        **others: object,
    ) -> Self:
        """The run, identified by what is known before a model loads. With `skip_failed`, its rows are not yet."""
        settings = {**args.method_settings(), **{name: getattr(args, name) for name in _STOCK_SETTINGS}}
        del settings["inference_batch_size"]
        named_options = (*PROMPT_FIELDS, *task_settings(), "task")
        columns = [*_GIVEN_COLUMNS, *(name for name in task.input_columns if name not in _GIVEN_COLUMNS)]
        parts = {
            **({} if skip_failed else {"rows": _digest([[row.get(column) for column in columns] for row in rows])}),
            **{name: _model_key(given) for name, given in (("model", model), ("source", source)) if _is_name(given)},
            **{name: _digest(model_options[name]) for name in named_options if name in model_options},
            **others,
            **settings,
            **_lora_parts(lora and lora.to_dict()),
        }
        return cls(_as_json(parts), force, args.resume_from_checkpoint)

    def add_trainer(self, trainer: CalibrationTrainer) -> None:
        """Add the model's replies and their labels."""
        self._trainer = trainer
        # The held-out rows count too: a checkpoint remembers which epoch did best on them.
        held_out = [] if trainer.eval_dataset is None else trainer.eval_dataset.examples.table
        rows = [[row.get(name) for name in _TRAINED_COLUMNS] for row in (*trainer.examples.table, *held_out)]
        self.parts |= {
            "model or prompt": trainer.model.reader_digest(),
            "replies or labels": _digest(rows),
            "choice of the best epoch": trainer.args.load_best_model_at_end,
        }

    def record(self, **others: object) -> dict[str, object]:
        """What each of its checkpoints holds."""
        return {"version": VERSION, "parts": self.parts, "by_passage": self.by_passage, **others}

    def owns(self, folder: Path) -> bool:
        """Whether all complete checkpoints in `folder` are this run's. Without `force`, any other is an error."""
        whole = checkpoints.whole_checkpoints(folder)
        if self.resumes and any(path.resolve() == Path(self.resumes).resolve() for path in whole):
            return True
        for checkpoint in reversed(whole):
            if difference := self._difference(checkpoint):
                if self.force:
                    return False
                raise WouldReplaceError.of(
                    checkpoint,
                    f"is a checkpoint of {difference}, and training here would delete the folder's {len(whole)}",
                    "To resume from it, undo that difference or set resume_from_checkpoint.",
                )
        return True

    def settle_split(self, folder: Path) -> bool:
        """Set and return `by_passage`. A run that began before head format 4 keeps the split that it had."""
        if (whole := checkpoints.whole_checkpoints(folder)) and self.owns(folder):
            is_recent = json.loads((whole[-1] / CONFIG_FILE).read_bytes())["format_version"] >= 4
            self.by_passage = (checkpoints.read_run(whole[-1]) or {}).get("by_passage", is_recent)
        return self.by_passage

    def resumed_config(self, folder: Path) -> HeadConfig | None:
        """The config of the checkpoint that it resumes from, if any. An earlier release had other defaults."""
        whole = checkpoints.whole_checkpoints(folder)
        return read_config(whole[-1]) if whole and self.owns(folder) else None

    def _difference(self, checkpoint: Path) -> str | None:
        record = checkpoints.read_run(checkpoint)
        parts = self._parts_in_files(checkpoint) if record is None else record["parts"]
        changed = [name for name, value in self.parts.items() if parts.get(name, value) != value]
        if self._trainer is not None and not changed:
            if not _has_same_targets(checkpoint, self._trainer):
                changed.append("targets")
            if record is None and not _has_same_features(checkpoint, self._trainer):
                changed.append("rows or model")
        return f"a run that differs in: {', '.join(changed)}" if changed else None

    def _parts_in_files(self, checkpoint: Path) -> dict[str, object]:
        """The parts of a checkpoint without a run record: one from a bare trainer, or from version 1 of the keys."""
        stored = json.loads((checkpoint / CONFIG_FILE).read_bytes())
        lora = json.loads((checkpoint / ADAPTER_FILES[0]).read_bytes()) if stored["has_adapter"] else None
        # A head records the settings that were filled in for it, and an adapter the modules that it found.
        chosen = ("l2_statistics", "l2_states", "atc_threshold", "LoRA's target_modules", "LoRA's target_parameters")
        is_own_lora = not (stored["backbone"] or {}).get("is_fine_tuned")
        parts = _as_json({**stored["training"]["settings"], **_lora_parts(lora if is_own_lora else None)})
        return {name: value for name, value in parts.items() if name not in chosen or self.parts.get(name)}


def _has_same_targets(checkpoint: Path, trainer: CalibrationTrainer) -> bool:
    stored = read_tensors(checkpoint / checkpoints.TARGETS_FILE, verify=False)
    theirs, ours = stored["targets"], trainer.targets
    if theirs.shape != ours.shape:
        return False
    if trainer.stage == "fit" and stored["epoch"] > 0:  # An E-step gives each row the mean label of its bin.
        return all(abs(float(ours[theirs == mean].double().mean() - mean)) < 1e-4 for mean in theirs.unique())
    return theirs.allclose(ours, atol=1e-3)


def _has_same_features(checkpoint: Path, trainer: CalibrationTrainer) -> bool:
    """The mean of the features stands for the model and the rows, and the number of steps for the schedule."""
    head, mean = trainer.head, read_tensors(checkpoint / WEIGHTS_FILE)["mean"]
    # A head of format 1 has other statistics after the first, which a resumed run adopts.
    compared = [0, *range(head.config.n_statistics, len(mean))]
    steps = trainer.set_initial_training_values(trainer.args, trainer.get_train_dataloader())[-1]
    return (
        json.loads((checkpoint / TRAINER_STATE_NAME).read_bytes())["max_steps"] == steps
        and mean.shape == head.mean.shape
        and mean[compared].allclose(head.mean.cpu()[compared], rtol=1e-3, atol=1e-4)
    )


def _lora_parts(config: Mapping[str, object] | None) -> dict[str, object]:
    settings = {name: value for name, value in (config or {}).items() if name not in _LORA_BOOKKEEPING}
    in_order = {
        name: sorted(v) if name.endswith("modules") and isinstance(v, list) else v for name, v in settings.items()
    }
    return {"LoRA": config is not None, **{f"LoRA's {name}": value for name, value in in_order.items()}}


def _is_name(model: object) -> bool:
    return isinstance(model, str | os.PathLike)


def _model_key(name: object) -> str:
    """A hash of the start of a folder's weights, so that the folder may be moved, or else of the name."""
    digest = hashlib.sha256()
    for path in (files := sorted(Path(str(name)).expanduser().glob("*.safetensors"))):
        with path.open("rb") as file:
            digest.update(file.read(_SAMPLED_BYTES))
    return digest.hexdigest() if files else _digest(str(name))


def _as_json(parts: Mapping[str, object]) -> dict[str, object]:
    return json.loads(json.dumps(parts, default=lambda value: sorted(value) if isinstance(value, set) else str(value)))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def train_resumably(trainer: CalibrationTrainer, run: TrainingRun | None = None) -> None:
    """Train, from the last complete checkpoint of `run`. Without a run, the folder's checkpoints are left alone."""
    checkpoint = trainer.args.resume_from_checkpoint
    if run is not None:
        _take_over_folder(trainer, run)
        checkpoint = checkpoint or checkpoints.last_whole_checkpoint(trainer.args.output_dir)
    if checkpoint:
        logger.info("Resuming from %s.", checkpoint)
    with redirect_stdout(sys.stderr):  # Trainer prints its logs, and standard output is for results.
        trainer.train(resume_from_checkpoint=checkpoint)


def save_trained(trainer: CalibrationTrainer) -> None:
    """Save the head. Checkpoints were only for resuming, unless the user set how they are kept."""
    trainer.save_model()
    if processes().is_main_process and trainer.run_record is not None:
        checkpoints.discard_checkpoints(Path(trainer.args.output_dir), keep_whole=bool(trainer.run_record["kept"]))


def _take_over_folder(trainer: CalibrationTrainer, run: TrainingRun) -> None:
    args, state, folder = trainer.args, processes(), Path(trainer.args.output_dir)
    run.add_trainer(trainer)
    is_ours = run.owns(folder)
    defaults = type(args)
    kept = any(getattr(args, name) != getattr(defaults, name) for name in ("save_steps", "save_total_limit"))
    kept |= args.save_strategy not in (defaults.save_strategy, "no")
    # Keep the checkpoints that an earlier start of this run was told to keep, whatever the flags are now.
    was_stopped = (folder / WORK_FOLDER / _RUN_FILE_V1).exists()
    for checkpoint in checkpoints.whole_checkpoints(folder) if is_ours else ():
        earlier = checkpoints.read_run(checkpoint) or {"kept": bool(run.resumes) or not was_stopped, "limit": None}
        if earlier["kept"]:
            limits = (args.save_total_limit, earlier["limit"])
            kept, args.save_total_limit = True, max(filter(None, limits)) if all(limits) else None
    trainer.run_record, trainer.force = run.record(kept=kept, limit=args.save_total_limit), run.force
    state.wait_for_everyone()
    if state.is_main_process and not is_ours:
        logger.warning("Deleting another run's checkpoints in %s, and starting again.", folder)
        checkpoints.discard_checkpoints(folder)
    state.wait_for_everyone()
