"""The command line, from start to exit, on files of growing length."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data import Row
from rapcal_hf.errors import RapcalError
from studies.speed.timing import alternate, measurement, ready, times
from studies.speed.workload import Workload

# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
_LAUNCHER = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(code)
"""
_FEW_ROWS = 10


def evaluate(workload: Workload) -> list[Record]:
    """`rapcal evaluate` with its intervals, on synthetic confidences and likelihoods."""
    settings, rng = workload.settings, np.random.default_rng(0)
    confidence = rng.random(settings.evaluate_rows)
    columns = confidence, confidence * rng.random(len(confidence)), rng.random(len(confidence)) < confidence
    with tempfile.TemporaryDirectory() as folder:
        contenders = {}
        for count in 100, settings.evaluate_rows:
            values = zip(*(column[:count].tolist() for column in columns), strict=True)
            rows = (dict(zip(("confidence", "likelihood", "correct"), row, strict=True)) for row in values)
            path = _write(Path(folder, f"{count}.jsonl"), rows)
            contenders[f"evaluate, {count:,} rows"] = ready(_rapcal, settings.threads, "evaluate", "--data", path)
        seconds, _ = alternate(contenders, settings.rounds)
    return [measurement(name, seconds[name], "s") for name in seconds]


def scale(workload: Workload) -> list[Record]:
    """`rapcal answer` and `rapcal score` with a tiny model, once on each of three lengths of file."""
    settings, records = workload.settings, []
    counts = np.array([_FEW_ROWS, settings.scale_rows // 10, settings.scale_rows])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        head = _tiny_head(workload, folder)
        for count in counts:
            numbered = enumerate(islice(cycle(workload.rows), count))
            _write(folder / f"{count}.jsonl", ({"question": f"{i}. {row['question']}"} for i, row in numbered))
        for command, given in ("answer", ""), ("score", "answer"):
            run = (_rapcal, settings.threads, command, "--model", head)
            files = {
                n: ("--data", folder / f"{given}{n}.jsonl", "--out", folder / f"{command}{n}.jsonl") for n in counts
            }
            seconds, peaks = alternate({f"{command}, {n:,} rows": ready(*run, *files[n]) for n in counts}, rounds=1)
            (start, *longer), (_, fewer, more) = np.concatenate(list(seconds.values())), np.ravel(list(peaks.values()))
            each = (np.array(longer) - start) / (counts[1:] - _FEW_ROWS)
            growth = f"{counts[2]:,} rows against {counts[1]:,}"
            records += [
                measurement(f"{command}'s peak memory, {growth}", more / fewer, "times"),
                measurement(f"{command}'s time a row, {growth}", each[1] / each[0], "times"),
                *times(seconds, "tiny model"),
                *(measurement(f"peak memory of {run}", np.array(peak) / 1e6, "MB") for run, peak in peaks.items()),
            ]
    return records


def memory(workload: Workload) -> list[Record]:
    """The peak of a whole `rapcal answer` on short answers, in the recipe's precision and in each checkout."""
    settings = workload.settings
    with tempfile.TemporaryDirectory() as folder:
        rows = _write(Path(folder, "rows.jsonl"), workload.questions(settings.rows))
        flags = ["answer", "--model", settings.model, "--data", rows, "--force", "--out", Path(folder, "out.jsonl")]
        peaks = {"ours": _rapcal(settings.threads, *flags, "--dtype", settings.model_options.get("dtype", "auto"))}
        peaks |= {name: _rapcal(settings.threads, *flags, code=path) for name, path in settings.checkouts.items()}
    return [measurement(f"peak memory of {name}", peak / 1e6, "MB") for name, peak in peaks.items()]


def _tiny_head(workload: Workload, folder: Path) -> Path:
    """A head on a random model, so small that the run's time and memory are the package's own."""
    texts = [row["question"] for row in workload.rows]
    tokenizer = workload.loaded.tokenizer.train_new_from_iterator(texts, 1024, show_progress=False)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        backbone = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    for part in backbone, tokenizer:
        part.save_pretrained(folder / "backbone")
    model = CalibratedCausalLM.from_pretrained(folder / "backbone", examples=(), max_new_tokens=2)
    workload.fit_head(model, out=folder / "head")
    return folder / "head"


def _write(path: Path, rows: Iterable[Row]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def _rapcal(threads: int, *arguments: object, code: Path | None = None) -> int:
    """Run a command, with the `code` of another checkout if there is one, and return its peak memory in bytes."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-P", "-m", "rapcal_hf", *map(str, arguments)]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads))
    limits |= {"PYTHONPATH": str(code.resolve())} if code else {}
    done = subprocess.run(command, env=os.environ | limits, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RapcalError(f"`rapcal {arguments[0]}` failed while it was timed: {done.stderr[-1000:]}")
    return int(done.stdout)
