import json
import re
import subprocess
import sys

import pytest

from rapcal_hf.cli import main


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("confidence,likelihood,correct\n" + "0.95,0.9,yes\n1.0,0.1,no\n" * 20)
    return path


def test_json_is_all_that_is_printed(data, capsys):
    assert main(["evaluate", "--data", str(data), "--json", "--report", str(data.with_suffix(".html"))]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["n"], summary["auroc"], summary["ece"]) == (40, 0, pytest.approx(0.475))


def test_the_table_sets_the_baseline_beside_the_score(data, capsys):
    assert main(["evaluate", "--data", str(data)]) == 0
    table = capsys.readouterr().out
    assert re.search(r"ECE +47\.5 \(.*\) +10\.0 \(", table)
    assert re.search(r"ECE +\+37\.5 \(.*\) +worse", table)
    assert re.search(r"AUROC +-100\.0 \(.*\) +worse", table)


def test_a_bad_label_is_named_by_its_row(data, capsys):
    data.write_text("confidence,correct\n0.5,yes\n0.5,maybe\n")
    assert main(["evaluate", "--data", str(data)]) == 2
    assert re.search(r"rows\.csv, row 3.*maybe", capsys.readouterr().err)


def test_no_slow_library_is_imported(data):
    code = "import sys; from rapcal_hf.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "evaluate", "--data", data]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split()
    assert not {"torch", "transformers", "sklearn", "scipy", "pandas", "matplotlib"} & set(modules)
