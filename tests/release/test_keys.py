"""Stored work outlasts an upgrade that adds a field or raises a format, and not a change to what it computes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rapcal_hf
from rapcal_hf import workflows
from rapcal_hf.data import read_table
from tests.release import saved, work

ROOT = Path(rapcal_hf.__file__).parents[1]
RESUME = """
import json, os, sys
from rapcal_hf.training import labels
from tests.release import work
labels.FEWEST_TO_ADAPT = 1  # As in conftest.py: the pinned runs are tiny.
left = {}
for folder in sys.argv[1:]:
    os.chdir(folder)
    with work.counting_work() as done:
        work.COMMANDS[os.path.basename(folder)]()
    left[folder] = +done
print(json.dumps(left))
"""
UPGRADE = {
    "core/prompt_config.py": ("    stop_at_newline: bool", "    suffix: str = ''\n    stop_at_newline: bool"),
    "heads/config.py": ("    adapter_digest: str", "    added: int = 0\n    adapter_digest: str"),
    "training/config.py": ("    n_bins: int", "    added: int = 0\n    n_bins: int"),
}


def upgraded_package(folder):
    package = shutil.copytree(ROOT / "rapcal_hf", folder / "rapcal_hf")
    for name, (old, new) in UPGRADE.items():
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new))
    text = (config := package / "heads/config.py").read_text()
    raised = "FORMAT_VERSION += 1\n_ADDED_IN[FORMAT_VERSION] = {'added': 0}\n"
    config.write_text(text.replace("def layer_read_by", raised + "def layer_read_by"))
    (folder / "tests").symlink_to(ROOT / "tests")
    return folder


def test_work_of_today_and_of_the_release_is_found_after_an_upgrade(tmp_path, monkeypatch):
    release, expected = Path(work.__file__).with_name("c7c01f5"), {}
    pinned = json.loads((release / "work.json").read_text())
    for name, command in work.COMMANDS.items():
        (today := tmp_path / "today" / name).mkdir(parents=True)
        monkeypatch.chdir(today)
        with work.counting_work(stop=True):
            command()
        for folder in (today, shutil.copytree(release / name, tmp_path / "release" / name)):
            expected[str(folder)] = pinned[name]["left"]
    monkeypatch.setenv("PYTHONPATH", str(upgraded_package(tmp_path / "upgraded")))
    printed = subprocess.run([sys.executable, "-c", RESUME, *expected], stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed.splitlines()[-1]) == expected


@pytest.mark.parametrize(("edited", "written"), [(False, 0), (True, 3)])
def test_a_stopped_run_is_graded_again_once_its_grader_is_edited(tmp_path, monkeypatch, edited, written):
    def answer(verdict, stop):
        sys.modules.pop("own_grader", None)
        Path("own_grader.py").write_text(f"def judge(prediction, answers):\n    return {verdict}\n")
        rows = [{"question": row["question"], "answers": ["ba"]} for row in saved.rows(3, seed=0)]
        with work.counting_work(stop=stop) as done:
            workflows.answer(
                rows, model=saved.new_model(), temperature=1.0, grader="own_grader:judge", out="out.jsonl"
            )
        return done["written"]

    monkeypatch.chdir(tmp_path)
    answer(True, stop=True)
    assert answer(not edited, stop=False) == written
    assert any(row["correct"] for row in read_table("out.jsonl")) is not edited
