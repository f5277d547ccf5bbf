"""Calibrators and checkpoints that a release saved give its numbers. tests/heads/test_released.py has its heads."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

from rapcal_hf import paper_lora_config
from rapcal_hf.calibration import load_calibrator
from rapcal_hf.training.run import TrainingRun, train_resumably
from tests.release import saved

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def expected(release, name):
    return json.loads((release / "results.json").read_text())[name]


def test_a_released_calibrator_gives_its_numbers(release):
    found = saved.calibrator_results(load_calibrator(release / "calibrator.json"))
    assert found == pytest.approx(expected(release, "calibrator"), abs=1e-9)


@pytest.mark.parametrize("stage", ["fit", "adapt"])
def test_a_released_checkpoint_resumes_to_the_end_of_the_unbroken_run(release, stage, tmp_path):
    trainer = saved.new_trainer(stage, tmp_path, save_strategy="no")
    with mock.patch.object(trainer, "training_step", wraps=trainer.training_step) as step:
        trainer.train(resume_from_checkpoint=release / f"{stage}_checkpoint")
    assert step.call_count == trainer.state.max_steps - saved.CHECKPOINT_STEP
    assert saved.trainer_results(trainer) == pytest.approx(expected(release, stage), abs=1e-4)


@pytest.mark.parametrize(("changes", "steps_kept"), [({}, saved.CHECKPOINT_STEP), ({"gamma": 0.5}, 0)])
def test_a_command_that_stopped_under_a_release_goes_on_if_it_is_the_same(release, tmp_path, changes, steps_kept):
    shutil.copytree(release / "fit_checkpoint", tmp_path / f"checkpoint-{saved.CHECKPOINT_STEP}")
    trainer = saved.new_trainer("fit", tmp_path, save_strategy="no", **changes)
    (tmp_path / ".rapcal-work" / "run.txt").write_text("the release's own key")
    rows, task = trainer.examples.table, trainer.head.task
    run = TrainingRun.of(rows, task, trainer.args, paper_lora_config(r=2), {}, force=True, model=None)
    with mock.patch.object(trainer, "training_step", wraps=trainer.training_step) as step:
        train_resumably(trainer, run)
    assert step.call_count == trainer.state.max_steps - steps_kept
