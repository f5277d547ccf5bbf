"""Two CPU processes give what one gives. This file is also the script that `accelerate launch` runs."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from accelerate import PartialState
from safetensors.torch import load_file

from rapcal_hf import CalibrationHead
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table

ROOT = Path(__file__).parents[1]
BATCH = 8


def run_commands(backbone, data, out, processes):
    """No count of rows here divides evenly among the processes, the batches or the chunks."""
    training = f"--model {backbone} --examples none --max-new-tokens 3 --num_train_epochs 2"
    training += f" --per_device_train_batch_size {BATCH // processes}"
    # Adam would blow the rounding errors of tiny gradients up into whole steps.
    lora = "--preset paper --lora_r 2 --optim sgd --learning_rate 0.05 --head_learning_rate 0.05"
    commands = [
        f"fit {training} --data {data}/labelled.jsonl --out {out}/frozen",
        f"fit {training} {lora} --data {data}/labelled.jsonl --out {out}/source",
        f"answer --model {out}/source --data {data}/questions.jsonl --out {out}/answered.jsonl",
        f"score --model {out}/frozen --data {out}/answered.jsonl --out {out}/scored.jsonl",
        f"adapt {training} {lora} --source {out}/source --data {data}/questions.jsonl --out {out}/target",
    ]
    # Small chunks, so that both processes get some.
    with (
        mock.patch("rapcal_hf.data.journal.CHUNK_ROWS", 4),
    ):
        for command in commands:
            assert main(command.split()) == 0
    assert PartialState().num_processes == processes


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_two_processes_match_one(backbone_folder, tmp_path, capsys):
    from tests.support.tiny import labelled_rows, questions

    write_table(labelled_rows(26), tmp_path / "labelled.jsonl")
    write_table([{"question": question} for question in questions(11, seed=2)], tmp_path / "questions.jsonl")
    one, two = tmp_path / "one", tmp_path / "two"
    run_commands(backbone_folder, tmp_path, one, processes=1)
    launch = [
        *(sys.executable, "-m", "accelerate.commands.launch", "--main_process_port", str(free_port())),
        *("--config_file", ROOT / "recipes/accelerate_configs/two_cpu_processes.yaml"),
        *(__file__, backbone_folder, tmp_path, two),
    ]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    printed = subprocess.run(launch, env=environment, check=True, stdout=subprocess.PIPE, text=True, timeout=600)
    assert len(printed.stdout.splitlines()) == len(capsys.readouterr().out.splitlines())

    files = sorted(path.relative_to(one) for path in one.rglob("*"))
    assert sorted(path.relative_to(two) for path in two.rglob("*")) == files
    for file in (file for file in files if file.suffix == ".safetensors"):
        torch.testing.assert_close(load_file(two / file), load_file(one / file), rtol=1e-3, atol=2e-5)
    for head in ("source", "target"):
        tensors = load_file(two / head / "adapter_model.safetensors")
        assert max(tensor.abs().max() for name, tensor in tensors.items() if "lora_B" in name) > 1e-3
    for file in (file for file in files if file.suffix == ".jsonl"):
        alone, shared = read_table(one / file), read_table(two / file)
        assert [row["prediction"] for row in shared] == [row["prediction"] for row in alone]
        assert [row["confidence"] for row in shared] == pytest.approx([row["confidence"] for row in alone], abs=1e-4)
    alone, shared = (CalibrationHead.from_pretrained(out / "target").config.training for out in (one, two))
    assert shared["rows"] == 11
    assert shared["adaptation"]["estimated_accuracy"] == pytest.approx(
        alone["adaptation"]["estimated_accuracy"], abs=1e-4
    )


if __name__ == "__main__":
    run_commands(*sys.argv[1:], processes=2)
