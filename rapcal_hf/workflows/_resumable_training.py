"""Training that goes on after a kill, from a checkpoint of the very same run."""

import hashlib
import json
import logging
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

from rapcal_hf._atomic import atomic_file
from rapcal_hf.heads.storage import CONFIG_FILE, WEIGHTS_FILE, read_tensors
from rapcal_hf.training.checkpoints import TARGETS_FILE, checkpoint_folders, last_whole_checkpoint
from rapcal_hf.training.examples import WORK_FOLDER
from rapcal_hf.training.trainer import CalibrationTrainer
from rapcal_hf.workflows._head_folder import is_our_checkpoint
from rapcal_hf.workflows._models import processes

logger = logging.getLogger(__name__)
_RUN_FILE = "run.txt"
_TRAINED_COLUMNS = ("question", "context", "messages", "prediction", "token_probs", "raw_confidence", "correct")


def train_resumably(trainer: CalibrationTrainer) -> None:
    """Train, from the last whole checkpoint if it is of a stopped run with the same model, rows and settings."""
    args, state = trainer.args, processes()
    run_file = Path(args.output_dir, WORK_FOLDER, _RUN_FILE)
    key, stopped = _run_key(trainer), _text_of(run_file)
    if state.is_main_process and not args.resume_from_checkpoint and stopped != key:
        if not (stopped and _stopped_in_format_1(trainer)):
            if stopped and checkpoint_folders(args.output_dir):
                logger.warning(
                    "The run that stopped in %s had other rows or settings. Starting anew.", args.output_dir
                )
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


def _stopped_in_format_1(trainer: CalibrationTrainer) -> bool:
    """Whether the last checkpoint is of this run, and of head format 1, whose run keys cannot be computed here.

    Its settings are compared, and the mean of its features, which stands for the model and the rows.
    """
    if not (checkpoint := last_whole_checkpoint(trainer.args.output_dir)):
        return False
    stored, head = json.loads(Path(checkpoint, CONFIG_FILE).read_bytes()), trainer.head
    if stored["format_version"] != 1:
        return False
    training, mean = head.config.training, read_tensors(Path(checkpoint, WEIGHTS_FILE))["mean"]
    # A resumed run takes on the checkpoint's penalties, unless others are given, and its statistics after the first.
    taken_on = [name for name in ("l2_statistics", "l2_states") if getattr(trainer.args, name) is None]
    settings = {name: value for name, value in stored["training"]["settings"].items() if name not in taken_on}
    compared = [0, *range(head.config.n_statistics, len(mean))]
    return (
        stored["has_adapter"] == head.config.has_adapter
        and stored["training"]["rows"] == training["rows"]
        and all(training["settings"].get(name) == value for name, value in settings.items())
        and mean.shape == head.mean.shape
        and mean[compared].allclose(head.mean.cpu()[compared], rtol=1e-3, atol=1e-4)
    )


def _text_of(path: Path) -> str | None:
    return path.read_text() if path.exists() else None


def _remove_checkpoints(folder: str, *, keep_whole: bool = False) -> None:
    # The run's key goes first, so that nothing resumes from what is left: it may lack the best checkpoint.
    Path(folder, WORK_FOLDER, _RUN_FILE).unlink(missing_ok=True)
    for checkpoint in filter(is_our_checkpoint, checkpoint_folders(folder)):
        if not (keep_whole and (checkpoint / TARGETS_FILE).exists()):
            shutil.rmtree(checkpoint)
