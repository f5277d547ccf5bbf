"""Measure the CPU time of `rapcal evaluate` on synthetic rows, start-up included.

python scripts/evaluate_speed.py
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def write_rows(path, n_rows):
    rng = np.random.default_rng(0)
    confidence = rng.random(n_rows)
    likelihood = confidence * rng.random(n_rows)
    correct = rng.random(n_rows) < confidence
    with path.open("w") as file:
        for row in zip(confidence.tolist(), likelihood.tolist(), correct.tolist(), strict=True):
            file.write(json.dumps(dict(zip(("confidence", "likelihood", "correct"), row, strict=True))) + "\n")


def cpu_seconds(*flags):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run([sys.executable, "-m", "rapcal_hf", "evaluate", *flags], check=True, capture_output=True)
    return used() - before


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.jsonl")
        for n_rows, repeats in (1000, 5), (1_000_000, 1):
            write_rows(path, n_rows)
            for name, flags in ("--json", ["--json"]), ("--report", ["--report", path.with_suffix(".html")]):
                seconds = statistics.median(cpu_seconds("--data", path, *flags) for _ in range(repeats))
                print(f"{n_rows:>9,} rows, {name:<8} {seconds:5.1f} s of CPU (median of {repeats})", flush=True)


if __name__ == "__main__":
    main()
