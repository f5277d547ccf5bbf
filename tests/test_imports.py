import subprocess
import sys

import rapcal_hf
from rapcal_hf import workflows
from rapcal_hf.data import write_table

_EVALUATE = """
import sys
import rapcal_hf.calibration, rapcal_hf.data, rapcal_hf.evaluation
from rapcal_hf.cli import main

assert main(["evaluate", "--data", sys.argv[1], "--json"]) == 0
print(sorted({"torch", "transformers", "evaluate"} & set(sys.modules)))
"""


def test_evaluate_runs_without_a_deep_learning_library(tmp_path):
    write_table([{"confidence": 0.9, "correct": True}, {"confidence": 0.2, "correct": False}], tmp_path / "a.csv")
    done = subprocess.run([sys.executable, "-c", _EVALUATE, tmp_path / "a.csv"], capture_output=True, check=True)
    assert done.stdout.splitlines()[-1] == b"[]"


def test_every_exported_name_is_what_it_says():
    for package in (rapcal_hf, workflows):
        assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
