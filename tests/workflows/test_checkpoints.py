"""A repeated command resumes from its own checkpoints, and deletes no others without --force."""

import shutil
from pathlib import Path

import pytest

from rapcal_hf import paper_lora_config, workflows
from rapcal_hf.errors import InputError
from tests.release import saved, work
from tests.support.serving import api_rows
from tests.support.tiny import labelled_rows

RELEASED = Path(work.__file__).with_name("c7c01f5") / "fit/out"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["today", "the release"])
def stopped(request):
    if request.param == "the release":
        shutil.copytree(RELEASED, "out")
    else:
        with work.counting_work(stop=True):
            work.fit_with_lora()


def checkpoints():
    return sorted(path.name for path in Path("out").glob("checkpoint-*"))


@pytest.mark.usefixtures("stopped")
def test_a_setting_that_changes_no_result_resumes():
    with work.counting_work() as done:
        work.fit_with_lora(inference_batch_size=8, per_device_eval_batch_size=2, logging_steps=1, run_name="again")
    assert (done["steps"], checkpoints()) == (6, [])


@pytest.mark.usefixtures("stopped")
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"learning_rate": 0.02}, "learning_rate"),
        ({"peft_config": paper_lora_config(r=4)}, "LoRA's r"),
        ({"peft_config": False}, "LoRA"),
        ({"gradient_accumulation_steps": 2}, ""),
    ],
)
def test_another_run_is_refused_and_starts_anew_with_force(change, named):
    with pytest.raises(InputError, match=f"checkpoint-3 is a checkpoint of a run that differs in: .*{named}.*--force"):
        work.fit_with_lora(**change)
    assert checkpoints() == ["checkpoint-3"]
    with work.counting_work() as done:
        work.fit_with_lora(**change, force=True)
    assert (done["steps"], checkpoints()) == (9, [])


@pytest.mark.usefixtures("stopped")
def test_a_stopped_run_resumes_in_a_folder_that_was_moved():
    Path("out").rename("moved")
    settings = {"per_device_train_batch_size": 8, "learning_rate": 0.01, "em_cycles": 3, "disable_tqdm": True}
    with work.counting_work() as done:
        workflows.fit(
            saved.rows(30, 0), model=saved.new_model(), out="moved", peft_config=paper_lora_config(r=2), **settings
        )
    assert done["steps"] == 6


def test_kept_checkpoints_outlast_every_command_without_force():
    numbers = work.fit_with_lora(save_total_limit=None)
    assert checkpoints() == (kept := ["checkpoint-3", "checkpoint-6", "checkpoint-9"])
    for flags in ({"save_total_limit": None}, {}):
        with work.counting_work() as done:
            assert work.fit_with_lora(**flags) == pytest.approx(numbers, abs=1e-5)
        assert (done["steps"], checkpoints()) == (0, kept)
    with pytest.raises(InputError, match=r"checkpoint-9 .* would delete the folder's 3"):
        workflows.fit(labelled_rows(30), model="no-such-model", out="out")
    with pytest.raises(InputError, match="checkpoint-6 is an input"):
        workflows.adapt(labelled_rows(30), model="no-such-model", source="out/checkpoint-6", out="out")
    workflows.calibrate(api_rows(30), out="out")
    assert checkpoints() == kept


def test_checkpoints_that_the_release_kept_serve_the_same_command_alone():
    shutil.copytree(RELEASED, "out", ignore=shutil.ignore_patterns(".rapcal-work"))
    work.head("mlp_lora").save_pretrained("out")
    with work.counting_work() as done:
        work.fit_with_lora()
    assert (done["steps"], checkpoints()) == (6, ["checkpoint-3", "checkpoint-6", "checkpoint-9"])
    work.fit_with_lora()
    with pytest.raises(InputError, match="differs in: seed"):
        work.fit_with_lora(seed=1)


def test_a_trainers_own_checkpoints_are_refused():
    saved.new_trainer("fit", "out", save_steps=4).train()
    with pytest.raises(InputError, match="checkpoint-9 is a checkpoint of a run that differs in"):
        workflows.fit(labelled_rows(30), model="no-such-model", out="out", force=False)


def test_a_model_is_known_by_its_weights_and_not_by_its_folder(backbone_folder):
    def fit(model):
        with work.counting_work() as done:
            workflows.fit(labelled_rows(20), model=model, out="out", save_steps=1, disable_tqdm=True)
        return done["steps"]

    assert fit(backbone_folder) > 0 == fit(shutil.copytree(backbone_folder, "copy"))
    with pytest.raises(InputError, match="differs in: model"):
        fit(saved.BACKBONE)
