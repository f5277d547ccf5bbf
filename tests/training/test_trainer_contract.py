"""What the trainers rely on in transformers beyond its public interface. A failure here means that it has changed."""

import ast
import inspect
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from transformers import Trainer, TrainingArguments

from rapcal_hf import EMCalibrationConfig, EMCalibrationTrainer, training
from rapcal_hf.training.trainer import CalibrationTrainer
from tests.support.tiny import labelled_rows, tiny_model

OVERRIDDEN = {
    "_get_train_sampler": ["self", "train_dataset"],
    "_load_from_checkpoint": ["self", "resume_from_checkpoint", "model"],
    "_load_best_model": ["self"],
    "_push_from_checkpoint": ["self", "checkpoint_folder"],
}
OTHERS = {"_internal_call", "_VALID_DICT_FIELDS"}


def private_names(source):
    """Every attribute, method, parameter and keyword in `source` that begins with one underscore."""
    nodes = ast.walk(ast.parse(source))
    names = {getattr(node, field, None) for node in nodes for field in ("attr", "name", "arg", "id")}
    return {name for name in names if name and name[0] == "_" and name[1:2].isalpha()}


def test_no_other_private_name_of_transformers_is_overridden_or_used():
    # This also notices a new private name of Trainer's that one of our own would replace by accident.
    theirs = private_names(inspect.getsource(Trainer)) | private_names(inspect.getsource(TrainingArguments))
    ours = {name for path in Path(training.__file__).parent.glob("*.py") for name in private_names(path.read_text())}
    assert ours & theirs == {*OVERRIDDEN, *OTHERS}


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_an_overridden_method_keeps_its_signature(name):
    theirs, ours = (inspect.signature(vars(cls)[name]).parameters for cls in (Trainer, CalibrationTrainer))
    assert list(theirs) == OVERRIDDEN[name]
    assert [(p.name, p.kind, p.default) for p in theirs.values()] == [
        (p.name, p.kind, p.default) for p in ours.values()
    ]


@pytest.fixture(scope="module")
def resumed_run(tmp_path_factory):
    """The output folder of a run that resumes, saves, pushes and loads its best head; and the calls that it made."""
    folder, rows = tmp_path_factory.mktemp("run"), labelled_rows(8)
    epochs = {"save_strategy": "epoch", "eval_strategy": "epoch", "load_best_model_at_end": True}
    args = EMCalibrationConfig(str(folder), num_train_epochs=2, push_to_hub=True, hub_strategy="end", **epochs)
    with mock.patch.object(Trainer, "init_hf_repo"):
        trainer = EMCalibrationTrainer(tiny_model(), args, train_dataset=rows, eval_dataset=rows)
    trainer.train()
    with ExitStack() as stack:
        calls = {
            name: stack.enter_context(mock.patch.object(trainer, name, wraps=getattr(trainer, name)))
            for name in (*OVERRIDDEN, "save_model")
        }
        trainer.train(resume_from_checkpoint=folder / "checkpoint-1")
    return folder, calls


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_trainer_still_calls_an_overridden_method(resumed_run, name):
    resumed_run[1][name].assert_called_once()


def test_trainer_begins_a_checkpoint_with_an_internal_call_of_save_model(resumed_run):
    folder, calls = resumed_run
    calls["save_model"].assert_called_once_with(str(folder / "checkpoint-2"), _internal_call=True)
    written = {path.name: path.stat().st_mtime_ns for path in (folder / "checkpoint-2").iterdir()}
    assert written["trainer_state.json"] == max(written.values())
    assert "targets.safetensors" in written


def test_a_field_listed_as_a_dictionary_is_read_from_json():
    assert EMCalibrationConfig(model_init_kwargs='{"dtype": "auto"}').model_init_kwargs == {"dtype": "auto"}


def test_several_gpus_in_one_process_count_as_one():
    args = EMCalibrationConfig(per_device_train_batch_size=4)
    with mock.patch.object(TrainingArguments, "n_gpu", 8):
        assert (args.n_gpu, args.train_batch_size) == (1, 4)
