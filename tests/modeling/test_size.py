"""A model that is too large for the memory is refused with what helps, and one that may fit is not."""

import json
import shutil
from types import SimpleNamespace

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaForCausalLM

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.cli import main
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.modeling.size import require_room
from tests.support.tiny import labelled_rows, tiny_backbone

ADVICE = r"--device-map auto.*--dtype bfloat16.*quantised.*device_map="
SIZES = {"hidden_size": 8192, "intermediate_size": 28672 * 40, "num_hidden_layers": 2, "dtype": "bfloat16"}
GB = 10**9


@pytest.fixture
def large(tmp_path, backbone_folder):
    """A config of 56.4 billion weights, beside files that would fail to load."""
    config = shutil.copytree(backbone_folder, tmp_path / "large") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | SIZES))
    return config.parent


@pytest.fixture
def machine(monkeypatch):
    def having(total, available, swap=0, gpu=80):
        monkeypatch.setattr(psutil, "LINUX", True)
        memory = SimpleNamespace(total=total * GB, available=available * GB)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=swap * GB, free=swap * GB))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (GB, gpu * GB))

    return having


@pytest.mark.parametrize(
    ("memory", "options", "refusal"),
    [
        ((256, 200), {"dtype": torch.float32}, "needs 225.5 GB for its weights in float32, but cpu has 200.0 GB"),
        ((256, 200, 32), {"dtype": "float32"}, None),
        ((128, 20), {"dtype": "bfloat16"}, None),
        ((128, 20), {"dtype": "float16"}, "cpu has 20.0 GB"),
        ((64, 60), {"dtype": "auto", "device_map": "cpu"}, "needs 112.8 GB for its weights in bfloat16"),
        ((64, 60), {"dtype": "auto", "num_hidden_layers": 1}, None),
        ((999, 999), {"dtype": "auto", "device_map": "cuda:1"}, "cuda:1 has 80.0 GB"),
        ((999, 999), {"dtype": "auto", "device_map": {"": torch.device("cuda")}}, "cuda has 80.0 GB"),
        ((8, 8, 0, 141), {"dtype": "auto", "device_map": "cuda"}, None),
        ((8, 8), {"dtype": "auto", "device_map": "auto"}, None),
        ((8, 8), {"dtype": "auto", "device_map": {"model": "disk", "lm_head": "cpu"}}, None),
        ((8, 8), {"dtype": "auto", "device_map": {"model": "cuda:0", "lm_head": "cuda:1"}}, None),
        ((8, 8), {"dtype": "auto", "quantization_config": {"load_in_4bit": True}}, None),
    ],
)
def test_only_a_model_that_cannot_fit_is_refused_before_loading(large, machine, memory, options, refusal):
    machine(*memory)
    if refusal is None:
        require_room(str(large), options)
    else:
        with pytest.raises(RapcalError, match=f"{refusal}.*{ADVICE}"):
            require_room(str(large), options)


def test_a_quantised_checkpoint_is_not_judged_by_its_config(large, machine):
    machine(8, 8)
    config = large / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"quant_method": "awq"}}))
    require_room(str(large), {"dtype": "auto"})


@pytest.mark.parametrize("architecture", ["mixtral", "mistral3", "qwen3_5"])
def test_experts_and_multimodal_models_are_counted_too(tmp_path, machine, architecture):
    tiny_backbone(architecture).config.save_pretrained(tmp_path)
    machine(1e-5, 1e-5)
    with pytest.raises(RapcalError, match=ADVICE):
        require_room(str(tmp_path), {"dtype": "auto"})


@pytest.mark.parametrize("command", ["answer", "fit", "a teacher"])
def test_commands_refuse_it_and_have_the_flags_that_they_name(
    tmp_path, large, machine, backbone_folder, capsys, command
):
    machine(64, 60)
    (data := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in labelled_rows(40)))
    out = tmp_path / ("out.jsonl" if command == "answer" else "out")
    models = [command, "--model", large]
    if command == "a teacher":
        models = ["adapt", "--model", backbone_folder, "--teacher", large]
    flags = ["--data", data, "--out", out, "--dtype", "bfloat16", "--device-map", "cpu", "--max-cache-mb", "9"]
    assert main([*map(str, models + flags)]) == 2
    assert f"The model '{large}' needs 112.8 GB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ((AutoModelForCausalLM, "from_pretrained"), torch.OutOfMemoryError("CUDA out of memory.")),
        ((AutoModelForCausalLM, "from_pretrained"), MemoryError()),
        ((AutoModelForCausalLM, "from_pretrained"), RuntimeError("unable to mmap: Cannot allocate memory (12)")),
        ((LlamaForCausalLM, "forward"), torch.OutOfMemoryError("CUDA out of memory.")),
    ],
)
def test_running_out_of_memory_while_loading_gets_the_same_advice(monkeypatch, backbone_folder, where, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(*where, fail)
    with pytest.raises(RapcalError, match=f"does not fit in the free memory.*{ADVICE}"):
        CalibratedCausalLM.from_pretrained(backbone_folder)


def test_the_cache_can_be_capped(backbone_folder):
    model = CalibratedCausalLM.from_pretrained(backbone_folder, max_cache_mb=1)
    model.score(labelled_rows(150))
    assert 0.8 * 2**20 < sum(table.nbytes for layer in model.engine._packed._store.layers for table in layer) <= 2**20
    with pytest.raises(InputError, match="max_cache_mb"):
        CalibratedCausalLM.from_pretrained(backbone_folder, max_cache_mb=0)
