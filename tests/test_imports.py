import subprocess
import sys

import rapcal_hf
from rapcal_hf import workflows
from rapcal_hf.data import write_table
from tests.support.tiny import labelled_rows

_LIGHT_COMMANDS = """
import sys
import rapcal_hf.calibration, rapcal_hf.data, rapcal_hf.evaluation, rapcal_hf.workflows._answer
from rapcal_hf.cli import main

for line in sys.argv[1:]:
    assert main(line.split()) in ((0, 1) if line.startswith("monitor") else (0,))
print(sorted({"torch", "transformers", "evaluate"} & set(sys.modules)))
"""


def test_the_light_commands_run_without_a_deep_learning_library(tmp_path, head_folder):
    rows = workflows.score(labelled_rows(4, seed=7), model=head_folder)
    write_table([{**row, "answers": ["ba"], "correct": None} for row in rows], tmp_path / "a.csv")
    lines = [
        f"pick --data a.csv --model {head_folder} --out picked.csv",
        "grade --data picked.csv --out graded.csv",
        "evaluate --data graded.csv --json",
        f"threshold --data graded.csv --model {head_folder} --max-error 0.2",
        f"monitor --data graded.csv --model {head_folder}",
    ]
    command = [sys.executable, "-c", _LIGHT_COMMANDS, *lines]
    assert subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout.splitlines()[-1] == b"[]"


def test_every_exported_name_is_what_it_says():
    for package in (rapcal_hf, workflows):
        assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
