"""What the workflows that write a head share: their folder, their data, and training that survives a kill."""

import copy
import hashlib
import json
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

from peft import PeftConfig
from safetensors import SafetensorError
from transformers.trainer import TRAINING_ARGS_NAME

from rapcal_hf._atomic import atomic_file
from rapcal_hf.data import Data, ReadOptions, Table, read_table
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.heads import storage
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.training.checkpoints import TARGETS_FILE, checkpoint_folders, last_whole_checkpoint
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.examples import WORK_FOLDER, Model
from rapcal_hf.training.presets import paper_lora_config
from rapcal_hf.training.start import start_head
from rapcal_hf.training.trainer import CalibrationTrainer
from rapcal_hf.workflows._models import open_model, processes
from rapcal_hf.workflows._streaming import with_confidence, without_seen_flag

logger = logging.getLogger(__name__)
Config = TypeVar("Config", bound=CalibrationConfig)
Folder = str | os.PathLike[str]
_RUN_FILE = "run.txt"
_TRAINED_COLUMNS = ("question", "context", "messages", "prediction", "token_probs", "raw_confidence", "correct")
# How safetensors and torch.save report a write that failed. Neither raises OSError.
_FAILED_WRITE = re.compile(r"while serializing|PytorchStreamWriter|inline_container")


def read_all(data: Data | Sequence[Data], options: ReadOptions | None) -> Table:
    """One table, or a list of them joined end to end. `options`, its limit too, holds for each."""
    is_list_of_tables = isinstance(data, list | tuple) and len(data) > 0 and not isinstance(data[0], Mapping)
    parts: Any = data if is_list_of_tables else [data]
    return Table.concat(read_table(part, options) for part in parts)


@contextmanager
def head_folder(out: Folder | None, *, force: bool, inputs: Sequence[Any] = ()) -> Iterator[Path]:
    """Claim `out` for a head, or a temporary folder without it. Its work files go once the block ends well."""
    if out is None:
        if processes().num_processes > 1:
            raise InputError("Several processes need a folder to share. Give --out.")
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)
        return
    folder, state = Path(out).expanduser(), processes()
    _check_folder(folder, force, inputs)
    state.wait_for_everyone()
    is_new = not folder.exists()
    (folder / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    except Exception as error:
        # With nothing to resume from, a refused run leaves nothing behind.
        if state.num_processes == 1 and not any((folder / WORK_FOLDER).iterdir()):
            shutil.rmtree(folder if is_new else folder / WORK_FOLDER, ignore_errors=True)
        if isinstance(error, SafetensorError | RuntimeError) and _FAILED_WRITE.search(str(error)):
            raise RapcalError(
                f"Could not write in {folder}: {error}. If the disk is full, free some space and run the command "
                "again; it goes on from where it stopped."
            ) from error
        raise
    state.wait_for_everyone()
    if state.is_main_process:
        shutil.rmtree(folder / WORK_FOLDER, ignore_errors=True)


def _check_folder(folder: Path, force: bool, inputs: Sequence[Any]) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, and a head is a folder. Choose another --out.")
    if storage.holds_other_model(folder):
        raise InputError(f"{folder} holds another model, whose files a head would replace. Choose another --out.")
    for checkpoint in checkpoint_folders(folder):
        if not _is_our_checkpoint(checkpoint):
            raise InputError(
                f"{checkpoint} is another trainer's checkpoint, which training here would delete. Move it, or "
                "choose another --out."
            )
    if force:
        return
    if any(isinstance(name, str | os.PathLike) and Path(name).exists() and folder.samefile(name) for name in inputs):
        raise InputError(f"{folder} is also an input. Choose another --out, or replace that head with --force.")
    if any(folder.iterdir()) and not any((folder / name).exists() for name in (storage.CONFIG_FILE, WORK_FOLDER)):
        raise InputError(f"{folder} is not empty and holds no head. Choose another --out, or add --force.")


def _is_our_checkpoint(checkpoint: Path) -> bool:
    if (checkpoint / TARGETS_FILE).exists():
        return True
    # A kill may have left one half written or half removed. Only a stock Trainer stores its arguments.
    return (checkpoint.parent / WORK_FOLDER).is_dir() and not (checkpoint / TRAINING_ARGS_NAME).exists()


def config_in(folder: Path, args: Config | None, kind: type[Config], settings: Mapping[str, Any]) -> Config:
    """The trainer's config, from `args` or from keyword `settings`, with `folder` as its output."""
    if args is not None and settings:
        raise InputError(f"Give `args` or keyword settings ({', '.join(settings)}), not both.")
    args = kind(**settings) if args is None else copy.copy(args)
    args.output_dir = str(folder)
    return args


def resolve_lora(peft_config: PeftConfig | bool | None, args: CalibrationConfig) -> PeftConfig | None:
    """None leaves it to the preset; True is the paper's LoRA, and False is none."""
    wanted = args.preset == "paper" if peft_config is None else peft_config
    return paper_lora_config() if wanted is True else wanted or None


def model_with_new_head(
    model: Any,
    table: Table,
    args: CalibrationConfig,
    lora: PeftConfig | None,
    options: Mapping[str, Any] | None,
) -> Model:
    """Without a `model`, the head reads the table's own `token_probs` or `raw_confidence`."""
    if model is not None:
        from_args: Any = args.model_init_kwargs or {}
        return start_head(open_model(model, {**from_args, **(options or {})}), args, lora)
    reads = [name for name in ("token_probs", "raw_confidence") if any(row.get(name) is not None for row in table)]
    if not reads:
        raise InputError(
            f"Give --model: {table.source} has neither `token_probs` nor `raw_confidence` for a head to read."
        )
    return start_head(CalibrationHead(HeadConfig.without_backbone(reads[0])), args, lora)


def train_resumably(trainer: CalibrationTrainer) -> None:
    """Train, from the last whole checkpoint if it is of a stopped run with the same model, rows and settings."""
    args, state = trainer.args, processes()
    run_file = Path(args.output_dir, WORK_FOLDER, _RUN_FILE)
    key = _run_key(trainer)
    if state.is_main_process and not args.resume_from_checkpoint and _text_of(run_file) != key:
        if run_file.exists() and checkpoint_folders(args.output_dir):
            logger.warning("The run that stopped in %s had other rows or settings. Starting anew.", args.output_dir)
        _remove_checkpoints(args.output_dir)
        with atomic_file(run_file) as draft:
            draft.write_text(key)
    state.wait_for_everyone()
    checkpoint = args.resume_from_checkpoint or last_whole_checkpoint(args.output_dir)
    if checkpoint:
        logger.info("Going on from %s.", checkpoint)
    with redirect_stdout(sys.stderr):  # Trainer prints its logs, and standard output is for results.
        trainer.train(resume_from_checkpoint=checkpoint)


def save_trained(trainer: CalibrationTrainer) -> None:
    """Save the head. Checkpoints were only for resuming, unless the user set how they are kept."""
    trainer.save_model()
    args, defaults = trainer.args, type(trainer.args)
    untouched = all(getattr(args, name) == getattr(defaults, name) for name in ("save_steps", "save_total_limit"))
    if processes().is_main_process:
        _remove_checkpoints(args.output_dir, keep_whole=not untouched or args.save_strategy != defaults.save_strategy)


def record_held_out(head: CalibrationHead, rows: Table, confidence: Any, n_bins: int = 10) -> None:
    """Keep the rows that the head was not fitted on, with their confidences, and their figures."""
    kept = [with_confidence(without_seen_flag(row), float(c), None) for row, c in zip(rows, confidence, strict=True)]
    for row in filter(head.record.has_seen, kept):
        row["flags"].append("seen_in_training")
    head.record.held_out = kept
    labels = [row["correct"] for row in rows]
    head.config.training["held_out"] = dict(calibration_metrics(confidence, labels, n_bins))
    if all(row.get("likelihood") is not None for row in rows):
        likelihood = [row["likelihood"] for row in rows]
        head.config.training["held_out_likelihood"] = dict(calibration_metrics(likelihood, labels, n_bins))


def _run_key(trainer: CalibrationTrainer) -> str:
    settings = {name: value for name, value in trainer.args.to_dict().items() if name != "local_rank"}
    # The held-out rows count too: a checkpoint remembers which epoch did best on them.
    held_out = [] if trainer.eval_dataset is None else trainer.eval_dataset.examples.table
    rows = [[row.get(name) for name in _TRAINED_COLUMNS] for row in (*trainer.examples.table, *held_out)]
    adapters = getattr(getattr(trainer.model, "backbone", None), "peft_config", {})
    about = [
        trainer.model.digest(),
        settings,
        trainer.args.world_size,
        rows,
        [c.to_dict() for c in adapters.values()],
    ]
    text = json.dumps(
        about, sort_keys=True, default=lambda value: sorted(value) if isinstance(value, set) else str(value)
    )
    return hashlib.sha256(text.encode() + trainer.targets.numpy().tobytes()).hexdigest()


def _text_of(path: Path) -> str | None:
    return path.read_text() if path.exists() else None


def _remove_checkpoints(folder: str, *, keep_whole: bool = False) -> None:
    # The run's key goes first, so that nothing resumes from what is left: it may lack the best checkpoint.
    Path(folder, WORK_FOLDER, _RUN_FILE).unlink(missing_ok=True)
    for checkpoint in filter(_is_our_checkpoint, checkpoint_folders(folder)):
        if not (keep_whole and (checkpoint / TARGETS_FILE).exists()):
            shutil.rmtree(checkpoint)
