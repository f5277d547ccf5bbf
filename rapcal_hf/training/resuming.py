"""Training that resumes after a kill, from a checkpoint of the same run."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path

from rapcal_hf.core.store import WORK_FOLDER
from rapcal_hf.training import checkpoints
from rapcal_hf.training.config import processes
from rapcal_hf.training.run import TrainingRun
from rapcal_hf.training.trainer import CalibrationTrainer

logger = logging.getLogger(__name__)
# A run that stopped under version 1 of the keys left this in its work folder.
_RUN_FILE_V1 = "run.txt"


def train_resumably(trainer: CalibrationTrainer, run: TrainingRun | None = None) -> None:
    """Train, from the last whole checkpoint of `run`. Without a run, the folder's checkpoints are left alone."""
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
    # What an earlier start of this run was told to keep stays, though this one's flags may not say so.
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
