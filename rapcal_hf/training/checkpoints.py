"""Finding a trainer's checkpoints, and the files that we add to each: the targets and the run's settings."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from rapcal_hf.core.files import atomic_file
from rapcal_hf.core.store import WORK_FOLDER
from rapcal_hf.errors import InputError

TARGETS_FILE = "targets.safetensors"
_RUN_FILE = "run.json"
_DISCARDED_FILE = "discarded.json"


def checkpoint_folders(output_dir: str | Path) -> list[Path]:
    """The checkpoints in `output_dir`, complete or not, oldest first."""
    steps = {path: path.name.rpartition("-")[2] for path in Path(output_dir).glob(f"{PREFIX_CHECKPOINT_DIR}-*")}
    return sorted((path for path in steps if steps[path].isdecimal()), key=lambda path: int(steps[path]))


def whole_checkpoints(output_dir: str | Path) -> list[Path]:
    """The complete checkpoints. Trainer writes its state last, so an interrupted save has none."""
    return [folder for folder in checkpoint_folders(output_dir) if _json_in(folder / TRAINER_STATE_NAME) is not None]


def last_whole_checkpoint(output_dir: str | Path) -> str | None:
    """The newest complete checkpoint."""
    return next(map(str, reversed(whole_checkpoints(output_dir))), None)


def begin_checkpoint(folder: Path, targets: torch.Tensor, epoch: int, run: Mapping[str, object] | None) -> None:
    """Write the targets, their epoch, and any command's run. The folder is incomplete until Trainer is done."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (TRAINER_STATE_NAME, _RUN_FILE):
        (folder / name).unlink(missing_ok=True)
    save_file({"targets": targets, "epoch": torch.tensor(epoch)}, folder / TARGETS_FILE)
    if run is not None:
        (folder / _RUN_FILE).write_text(json.dumps(run))


def read_run(folder: Path) -> dict[str, Any] | None:
    """The run that `begin_checkpoint` was given."""
    return _json_in(folder / _RUN_FILE)


def is_our_checkpoint(checkpoint: Path) -> bool:
    if (checkpoint / TARGETS_FILE).exists():
        return True
    # A kill may have left one half written or half removed. Only a stock Trainer stores its arguments.
    return (checkpoint.parent / WORK_FOLDER).is_dir() and not (checkpoint / TRAINING_ARGS_NAME).exists()


def discard_checkpoints(output_dir: Path, *, keep_whole: bool = False) -> None:
    """Delete our checkpoints. They are listed first, so that no run resumes from a half-deleted one."""
    kept = whole_checkpoints(output_dir) if keep_whole else []
    names = [path.name for path in checkpoint_folders(output_dir) if is_our_checkpoint(path) and path not in kept]
    with atomic_file(output_dir / WORK_FOLDER / _DISCARDED_FILE) as draft:
        draft.write_text(json.dumps({"names": names}))
    finish_discarding(output_dir)


def finish_discarding(output_dir: Path) -> None:
    """Delete what `discard_checkpoints` has listed."""
    if listed := _json_in(path := output_dir / WORK_FOLDER / _DISCARDED_FILE):
        for checkpoint in checkpoint_folders(output_dir):
            if checkpoint.name in listed["names"]:
                shutil.rmtree(checkpoint)
        path.unlink()


def _json_in(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def read_targets(folder: Path, rows: int) -> tuple[torch.Tensor, int]:
    """What `begin_checkpoint` wrote, if it is for this many rows."""
    path = folder / TARGETS_FILE
    if not path.exists():
        raise InputError(f"{folder} is not a checkpoint of this trainer: it has no {TARGETS_FILE}.")
    try:
        stored = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Delete {folder}, and run again.") from error
    if len(stored["targets"]) != rows:
        raise InputError(
            f"{folder} was trained on {len(stored['targets'])} rows, and there are {rows} now. "
            "Resume with the same data, or start again."
        )
    return stored["targets"], int(stored["epoch"])
