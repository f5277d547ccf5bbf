"""Killing a run, in this process, at any moment at which it writes or works."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from transformers import TrainerState

from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.training.trainer import CalibrationTrainer


class Killed(BaseException):
    pass


class Watch:
    """Lists the moments of a run, and can kill it at one. From then on its clean-up fails too, as after SIGKILL."""

    def __init__(self, kill_at=None):
        self.kill_at, self.moments, self.soft_labels = kill_at, [], None

    def __enter__(self):
        self._patch = pytest.MonkeyPatch()
        for name in ("replace", "rename", "unlink", "rmdir", "fsync"):
            self._watch(os, name)
        self._watch(shutil, "rmtree")
        self._watch(HeadScorer, "replies")
        self._watch(CalibrationTrainer, "training_step")
        self._watch(CalibrationTrainer, "evaluate")
        self._watch(CalibrationTrainer, "_finalize_training", self._note_soft_labels)
        self._watch(torch, "save", self._tear)
        self._watch(TrainerState, "save_to_json", self._tear)
        return self

    def __exit__(self, *_):
        self._patch.undo()

    def _watch(self, owner, name, first=None):
        original = getattr(owner, name)

        def watched(*args, **kwargs):
            if first is not None:
                first(*args)
            self.moments.append(name)
            if self.kill_at is not None and len(self.moments) > self.kill_at:
                raise Killed
            return original(*args, **kwargs)

        self._patch.setattr(owner, name, watched)

    def _tear(self, _, path):
        if len(self.moments) == self.kill_at:
            Path(path).write_text('{"half a fi')

    def _note_soft_labels(self, trainer, *_):
        self.soft_labels = trainer.targets.tolist()
