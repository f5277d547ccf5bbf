"""Two CPU processes give what one gives. This file is also the script that `accelerate launch` runs."""

import gc
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
import torch
from accelerate import DistributedType, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import fsdp2_prepare_model
from safetensors.torch import load_file

from rapcal_hf import CalibrationHead, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table

RECIPES = Path(__file__).parents[1] / "recipes/accelerate_configs"
BATCH = 8


def commands(data, out, processes):
    """No count of rows here divides evenly among the processes, the batches or the chunks."""
    training = f"--model {data}/backbone --examples none --max-new-tokens 3 --num_train_epochs 2"
    training += f" --per_device_train_batch_size {BATCH // processes}"
    # Adam would blow the rounding errors of tiny gradients up into whole steps.
    lora = "--preset paper --lora_r 2 --optim sgd --learning_rate 0.05 --head_learning_rate 0.05"
    return {
        "frozen": f"fit {training} --em_cycles 2 --data {data}/labelled.jsonl --out {out}/frozen",
        "source": f"fit {training} {lora} --data {data}/labelled.jsonl --out {out}/source",
        "answered.jsonl": f"answer --model {out}/source --data {data}/questions.jsonl --out {out}/answered.jsonl",
        "scored.jsonl": f"score --model {out}/frozen --data {out}/answered.jsonl --out {out}/scored.jsonl",
        "target": f"adapt {training} {lora} --source {out}/source --data {data}/questions.jsonl --out {out}/target",
        "bf16": f"fit {training} {lora} --bf16 --data {data}/labelled.jsonl --out {out}/bf16",
    }


def adapt_from_functions(out, processes):
    """The source's address and the teacher's closure differ in each process."""
    rows = [{"question": f"q{n}?", "prediction": "a", "raw_confidence": n / 40} for n in range(1, 40)]
    device = f"cpu:{PartialState().process_index}"
    workflows.adapt(
        rows,
        source=lambda part: [row["raw_confidence"] ** 2 for row in part],
        teachers=lambda part: [bool(device) and row["raw_confidence"] > 0.5 for row in part],
        out=out,
        per_device_train_batch_size=BATCH // processes,
    )


def run_commands(data, out, names, processes):
    # Small chunks, so that both processes get some.
    with mock.patch("rapcal_hf.core.store.CHUNK_ROWS", 4):
        for name in names:
            if name == "functions":
                adapt_from_functions(out / Path(name), processes)
            else:
                assert main(commands(data, out, processes)[name].split()) == 0
    assert PartialState().num_processes == processes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The inputs, and in `alone` what one process makes of them."""
    from tests.support.tiny import labelled_rows, questions, tiny_backbone, tiny_tokenizer

    folder = tmp_path_factory.mktemp("distributed")
    tiny_backbone(tie_word_embeddings=True).save_pretrained(folder / "backbone")
    tiny_tokenizer().save_pretrained(folder / "backbone")
    write_table(labelled_rows(26), folder / "labelled.jsonl")
    write_table([{"question": question} for question in questions(29, seed=2)], folder / "questions.jsonl")
    run_commands(folder, folder / "alone", [*(name for name in commands("", "", 1) if name != "bf16"), "functions"], 1)
    return folder


def launch(recipe, script_arguments, nodes=("",)):
    """Start a launcher with the flags of each of `nodes`, all on loopback, and return what each printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--num_processes 2 --mixed_precision no --main_process_ip 127.0.0.1 --main_process_port {port}"
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", RECIPES / recipe, *flags.split()]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    with ExitStack() as stack:
        started = []
        for node in nodes:
            words = [*launcher, *node.split(), __file__, *script_arguments]
            started.append(stack.enter_context(subprocess.Popen(words, env=environment, stdout=subprocess.PIPE)))
            stack.callback(started[-1].terminate)  # A launcher passes this on to its workers.
        printed = [process.communicate(timeout=600)[0].decode() for process in started]
        assert [process.returncode for process in started] == [0] * len(nodes)
    return printed


def assert_same(alone, shared):
    """The same files, weights, answers and confidences, in a head's folder or a table."""
    files = sorted(path.relative_to(alone) for path in [alone, *alone.rglob("*")])
    assert sorted(path.relative_to(shared) for path in [shared, *shared.rglob("*")]) == files
    for one, two in ((alone / file, shared / file) for file in files):
        if one.suffix == ".safetensors":
            torch.testing.assert_close(load_file(two), load_file(one), rtol=1e-3, atol=2e-5)
        if one.name == "adapter_model.safetensors":
            assert max(tensor.abs().max() for name, tensor in load_file(two).items() if "lora_B" in name) > 1e-3
        if one.suffix == ".jsonl":
            for column in ("prediction", "confidence"):
                found, expected = ([row[column] for row in read_table(path)] for path in (two, one))
                assert found == pytest.approx(expected, abs=1e-4)


def test_two_nodes_match_one_process(data, tmp_path):
    names = ["frozen", "source", "answered.jsonl", "scored.jsonl", "target", "functions"]
    first, second = launch("multi_node.yaml", [data, tmp_path, *names], ["--machine_rank 0", "--machine_rank 1"])
    assert (first.count(f"Saved the head in {tmp_path}"), second) == (3, "")
    assert_same(data / "alone", tmp_path)
    alone, shared = (
        CalibrationHead.from_pretrained(out / "target").config.training for out in (data / "alone", tmp_path)
    )
    assert shared["rows"] == 29
    estimates = [training["adaptation"]["estimated_accuracy"] for training in (alone, shared)]
    assert estimates[1] == pytest.approx(estimates[0], abs=1e-4)


def test_two_processes_on_one_machine_match_one(data, tmp_path):
    launch("two_cpu_processes.yaml", [data, tmp_path, "frozen", "functions"])
    for name in ("frozen", "functions"):
        assert_same(data / "alone" / name, tmp_path / name)


def test_fsdp_matches_one_process(data, tmp_path):
    (printed,) = launch("fsdp.yaml", [data, tmp_path, "frozen", "source", "bf16"])
    assert printed.count("Sharded 3 models.") == 2
    for name in ("frozen", "source"):
        assert_same(data / "alone" / name, tmp_path / name)
    found, expected = (
        [row["confidence"] for row in read_table(tmp_path / name / "held_out.jsonl")] for name in ("bf16", "source")
    )
    assert found != pytest.approx(expected, abs=1e-6)
    assert found == pytest.approx(expected, abs=0.02)


def allow_fsdp_on_a_cpu():
    """Accelerate turns FSDP on only for accelerators, though torch shards on CPUs too."""
    set_up = AcceleratorState.__init__

    def set_up_with_fsdp(state, *args, fsdp_plugin=None, **kwargs):
        set_up(state, *args, **kwargs)
        if fsdp_plugin is not None:
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
            state.fsdp_plugin = fsdp_plugin
            if state.mixed_precision != "no":
                fsdp_plugin.set_mixed_precision(state.mixed_precision)

    AcceleratorState.__init__ = set_up_with_fsdp


if __name__ == "__main__":
    gc.freeze()  # Trainer collects garbage, and walking all that transformers has loaded takes a while.
    allow_fsdp_on_a_cpu()
    with mock.patch("accelerate.accelerator.fsdp2_prepare_model", wraps=fsdp2_prepare_model) as sharded:
        run_commands(*sys.argv[1:3], names=sys.argv[3:], processes=2)
    if sharded.called:
        print(f"Sharded {sharded.call_count} models.")
