"""The trainers' callbacks."""

from collections.abc import Callable

import torch
from transformers import (
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)


class EpochTargetsCallback(TrainerCallback):
    """Calls `begin_epoch` with the number of each epoch that begins or is resumed. The E-step runs in it."""

    def __init__(self, begin_epoch: Callable[[int], None]) -> None:
        self._begin_epoch = begin_epoch

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        # A data loader draws from the global generator, and a resumed run must see the same draws.
        with torch.random.fork_rng(devices=[]):
            self._begin_epoch(int(state.epoch or 0))


class SaveEachEpochCallback(TrainerCallback):
    """Saves at the end of each epoch, after its evaluation, so that a resumed run knows the best one so far."""

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if float(state.epoch).is_integer() or control.should_training_stop:
            control.should_save = False

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        control.should_save = True


class _SilentProgressCallback(ProgressCallback):
    def on_log(self, *_: object, **__: object) -> None:
        """Keep the progress bar, but print no metrics."""


def silence_logs(trainer: Trainer) -> None:
    """Stop printing losses and evaluations, for a caller that trains many heads."""
    trainer.remove_callback(PrinterCallback)
    if trainer.pop_callback(ProgressCallback) is not None:
        trainer.add_callback(_SilentProgressCallback)
