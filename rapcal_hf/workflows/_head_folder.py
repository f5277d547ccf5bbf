"""The folder that a workflow writes a head to: checked, claimed, and cleared of work files afterwards."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from safetensors import SafetensorError
from transformers.trainer import TRAINING_ARGS_NAME

from rapcal_hf.data.journal import LOCK_FILE, claim
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.heads import storage
from rapcal_hf.training.checkpoints import TARGETS_FILE, checkpoint_folders
from rapcal_hf.training.examples import OPINIONS_FOLDER, WORK_FOLDER
from rapcal_hf.workflows._models import processes

Folder: TypeAlias = str | os.PathLike[str]
# How safetensors and torch.save report a write that failed. Neither raises OSError.
_FAILED_WRITE = re.compile(r"while serializing|PytorchStreamWriter|inline_container")


@contextmanager
def head_folder(out: Folder | None, *, force: bool, inputs: Sequence[object] = ()) -> Iterator[Path]:
    """Claim `out` for a head, or a temporary folder without it. Its work files go once the block ends well."""
    if out is None:
        if processes().num_processes > 1:
            raise InputError("Several processes need a folder to share. Give --out.")
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)
        return
    folder, state = Path(out).expanduser(), processes()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a head is a folder. Choose another --out.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with claim(folder):
            _check_folder(folder, force, inputs)
            state.wait_for_everyone()
            (folder / WORK_FOLDER).mkdir(exist_ok=True)
            try:
                yield folder
            except Exception:
                with suppress(OSError):  # With nothing to resume from, a refused run leaves nothing behind.
                    if state.num_processes == 1:
                        (folder / WORK_FOLDER).rmdir()
                raise
            state.wait_for_everyone()
            if state.is_main_process:
                shutil.rmtree(folder / WORK_FOLDER, ignore_errors=True)
    except Exception as error:
        with suppress(OSError):
            if is_new:
                folder.rmdir()
        if isinstance(error, SafetensorError | RuntimeError) and _FAILED_WRITE.search(str(error)):
            raise RapcalError(
                f"Could not write in {folder}: {error}. If the disk is full, free some space and run the command "
                "again; it goes on from where it stopped."
            ) from error
        raise


def _check_folder(folder: Path, force: bool, inputs: Sequence[object]) -> None:
    if storage.holds_other_model(folder):
        raise InputError(f"{folder} holds another model, whose files a head would replace. Choose another --out.")
    for checkpoint in checkpoint_folders(folder):
        if not is_our_checkpoint(checkpoint):
            raise InputError(
                f"{checkpoint} is another trainer's checkpoint, which training here would delete. Move it, or "
                "choose another --out."
            )
    if force:
        return
    if any(isinstance(name, str | os.PathLike) and Path(name).exists() and folder.samefile(name) for name in inputs):
        raise InputError(f"{folder} is also an input. Choose another --out, or replace that head with --force.")
    names = set(os.listdir(folder)) - {LOCK_FILE}
    if names and names.isdisjoint((storage.CONFIG_FILE, WORK_FOLDER, OPINIONS_FOLDER)):
        raise InputError(f"{folder} is not empty and holds no head. Choose another --out, or add --force.")


def is_our_checkpoint(checkpoint: Path) -> bool:
    if (checkpoint / TARGETS_FILE).exists():
        return True
    # A kill may have left one half written or half removed. Only a stock Trainer stores its arguments.
    return (checkpoint.parent / WORK_FOLDER).is_dir() and not (checkpoint / TRAINING_ARGS_NAME).exists()
