"""A head's folder is read strictly and replaced in one step."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from rapcal_hf import CalibratedCausalLM, CalibrationHead
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.fingerprint import read_fingerprint
from rapcal_hf.heads.hub import Upload
from tests.support.heads import ROWS, random_head

load = CalibratedCausalLM.from_pretrained


@pytest.fixture(scope="module")
def whole(backbone_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    random_head(backbone_folder, lora=True).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "head")


@pytest.mark.parametrize("file", ["calibration_head.safetensors", "adapter_model.safetensors"])
@pytest.mark.parametrize("fault", ["missing", "misshapen", "not finite", "extra"])
def test_a_bad_tensor_is_refused_by_name(folder, file, fault):
    tensors = load_file(folder / file)
    name = "stray" if fault == "extra" else max(tensors)
    tensor = tensors.pop(name, torch.ones(1))
    if fault != "missing":
        tensors[name] = {"misshapen": tensor[:1].clone(), "not finite": tensor * torch.nan, "extra": tensor}[fault]
    save_file(tensors, folder / file)
    with pytest.raises(HeadError, match=f"{file}.*'{name}'"):
        load(folder)


@pytest.mark.parametrize(
    "file",
    ["calibration_config.json", "calibration_head.safetensors", "adapter_config.json", "adapter_model.safetensors"],
)
def test_a_cut_or_missing_file_is_refused_by_name(folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:-20])
    with pytest.raises(HeadError, match=file):
        load(folder)
    (folder / file).unlink()
    with pytest.raises(HeadError, match=file):
        load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format_version 99.*Upgrade"),
        ({"statistics": ["from_the_future"]}, "from_the_future"),
        ({"backbone": {"name": "x"}}, r"lacks backbone\.is_local"),
        ({"prompt": None}, "lacks prompt"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(folder, change, message):
    path = folder / "calibration_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    with pytest.raises(HeadError, match=message):
        load(folder)


def test_saving_removes_the_other_layout_and_keeps_other_files(folder, head_folder):
    (folder / "notes.txt").write_text("mine")
    model = load(head_folder)
    model.save_pretrained(folder)
    assert set(os.listdir(folder)) == {*os.listdir(head_folder), "notes.txt"}
    assert CalibrationHead.from_pretrained(folder).record == model.head.record


def test_a_backbone_is_never_saved_over(whole, backbone_folder, tmp_path):
    copy = shutil.copytree(backbone_folder, tmp_path / "backbone")
    with pytest.raises(InputError, match="holds another model"):
        load(whole).save_pretrained(copy)
    assert sorted(os.listdir(copy)) == sorted(os.listdir(backbone_folder))


@pytest.mark.parametrize(("step", "survivor"), [("os.fsync", "old"), ("os.replace", "new")])
def test_an_interrupted_save_leaves_one_whole_head(folder, backbone_folder, monkeypatch, step, survivor):
    models = {"old": load(folder), "new": random_head(backbone_folder, seed=1)}

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            models["new"].save_pretrained(folder)
    assert load(folder).score(ROWS) == models[survivor].score(ROWS)


@pytest.mark.parametrize("file", ["calibration_head.safetensors", "adapter_model.safetensors"])
def test_weights_that_were_overwritten_with_zeros_are_refused(folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:-160] + bytes(160))
    for use in (load, Upload.of):
        with pytest.raises(HeadError, match=f"{file} does not match its checksum"):
            use(folder)


@pytest.mark.parametrize("file", ["calibration_head.safetensors", "adapter_model.safetensors"])
def test_the_weights_of_another_head_are_refused(folder, backbone_folder, tmp_path, file):
    random_head(backbone_folder, lora=True, seed=1).save_pretrained(tmp_path / "other")
    shutil.copy(tmp_path / "other" / file, folder)
    with pytest.raises(HeadError, match="belongs to another head"):
        load(folder)


def test_a_fingerprint_lasts_through_saving_and_follows_the_confidences(folder, tmp_path):
    model = load(folder)
    model.set_prompt(max_new_tokens=3)
    model.save_pretrained(tmp_path / "again")
    assert model.fingerprint == read_fingerprint(folder) == read_fingerprint(tmp_path / "again")
    model.head.correction[-1] += 0.1
    assert model.fingerprint != read_fingerprint(folder)
