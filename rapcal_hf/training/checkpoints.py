"""Finding a trainer's checkpoints, and the file in each that Trainer knows nothing of: the rows' targets."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from rapcal_hf.errors import InputError

TARGETS_FILE = "targets.safetensors"


def checkpoint_folders(output_dir: str | Path) -> list[Path]:
    """The checkpoints in `output_dir`, whole or not, oldest first."""
    steps = {path: path.name.rpartition("-")[2] for path in Path(output_dir).glob(f"{PREFIX_CHECKPOINT_DIR}-*")}
    return sorted((path for path in steps if steps[path].isdecimal()), key=lambda path: int(steps[path]))


def last_whole_checkpoint(output_dir: str | Path) -> str | None:
    """The newest checkpoint that a kill did not cut short. Trainer writes its state last."""
    for folder in reversed(checkpoint_folders(output_dir)):
        try:
            json.loads((folder / TRAINER_STATE_NAME).read_bytes())
        except (OSError, ValueError):
            continue
        return str(folder)
    return None


def begin_checkpoint(folder: Path, targets: torch.Tensor, epoch: int) -> None:
    """Write the targets and the epoch that they were made for. The folder is not whole until Trainer is done."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TRAINER_STATE_NAME).unlink(missing_ok=True)
    save_file({"targets": targets, "epoch": torch.tensor(epoch)}, folder / TARGETS_FILE)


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
            "Resume with the same data, or start anew."
        )
    return stored["targets"], int(stored["epoch"])
