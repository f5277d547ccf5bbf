"""Checkpoints of a head, its LoRA and the training targets. Trainer's own would save or seek a whole model."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from rapcal_hf.errors import InputError
from rapcal_hf.training.hub import PushingTrainer

TARGETS_FILE = "targets.safetensors"


def checkpoint_folders(output_dir: str | Path) -> list[Path]:
    """The checkpoints in `output_dir`, whole or not, oldest first."""
    found = [path for path in Path(output_dir).glob(f"{PREFIX_CHECKPOINT_DIR}-*") if _step(path).isdecimal()]
    return sorted(found, key=lambda path: int(_step(path)))


def last_whole_checkpoint(output_dir: str | Path) -> str | None:
    """The newest checkpoint that a kill did not cut short. Trainer writes its state last."""
    for folder in reversed(checkpoint_folders(output_dir)):
        try:
            json.loads((folder / TRAINER_STATE_NAME).read_bytes())
        except (OSError, ValueError):
            continue
        return str(folder)
    return None


def _step(path: Path) -> str:
    return path.name.rpartition("-")[2]


class CheckpointingTrainer(PushingTrainer):
    """A Trainer whose checkpoints hold `targets`, with the epoch that they were made for."""

    targets: torch.Tensor
    targets_epoch: int

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if resume_from_checkpoint is True:
            resume_from_checkpoint = last_whole_checkpoint(self.args.output_dir)
            if resume_from_checkpoint is None:
                raise InputError(f"There is no whole checkpoint to resume from in {self.args.output_dir}.")
        self.targets_epoch = -1
        if resume_from_checkpoint:
            resume_from_checkpoint = str(resume_from_checkpoint)
            self._load_targets(Path(resume_from_checkpoint))
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        # The stock method also pickles the arguments, Hub token included.
        if self.args.should_save:
            model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
            model.save_pretrained(output_dir or self.args.output_dir, state_dict=state_dict)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / TRAINER_STATE_NAME).unlink(missing_ok=True)
            save_file({"targets": self.targets, "epoch": torch.tensor(self.targets_epoch)}, folder / TARGETS_FILE)
        super()._save_checkpoint(model, trial)

    def _load_targets(self, folder: Path) -> None:
        if not (folder / TARGETS_FILE).exists():
            raise InputError(f"{folder} is not a checkpoint of this trainer: it has no {TARGETS_FILE}.")
        stored = load_file(folder / TARGETS_FILE)
        if len(stored["targets"]) != len(self.targets):
            raise InputError(
                f"{folder} was trained on {len(stored['targets'])} rows, and there are {len(self.targets)} now. "
                "Resume with the same data, or start anew."
            )
        self.targets, self.targets_epoch = stored["targets"], int(stored["epoch"])

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if self.is_fsdp_enabled:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            self.accelerator.unwrap_model(self.model).load_weights(Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            super()._load_best_model()
        else:
            self.accelerator.wait_for_everyone()
            self._load_from_checkpoint(self.state.best_model_checkpoint)
            self.accelerator.wait_for_everyone()
