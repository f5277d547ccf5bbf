import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rapcal_hf
from rapcal_hf import CalibrationHead
from rapcal_hf.data import Table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.card import is_generated
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.tasks import OptionTask, Task, registry
from rapcal_hf.tasks.choosing import scoring_task, span_unit, task_in
from tests.support import toy_task
from tests.support.toy_task import WordList

HEAD = "f0123456789abcde"
_IMPORTS = """
import sys
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import task_in

Task.names(), Task.named("short")
print(*(name for name in Task.names() if f"rapcal_hf.tasks.{name}" in sys.modules))
task_in({"choices": ["yes", "no"]})
print(*{"llguidance", "jsonschema", "torch"} & set(sys.modules))
"""


def test_naming_a_task_imports_no_other_and_listing_settings_nothing_heavy():
    printed = subprocess.run([sys.executable, "-c", _IMPORTS], capture_output=True, check=True, text=True).stdout
    assert printed == "short\n\n"


def test_a_setting_implies_its_task_and_is_rejected_by_another():
    assert [task_in(options).name for options in ({"choices": ["a", "b"]}, {"schema": {}})] == ["choice", "json"]
    with pytest.raises(InputError, match=r"`chat` takes no `schema`\. It is for --task json"):
        Task.named("chat", schema={})


def test_a_subclass_takes_its_own_settings_and_leaves_the_bundled_ones_their_task(monkeypatch):
    monkeypatch.setattr(registry, "_CLASSES", {task.name: task for task in registry.task_classes()})
    monkeypatch.setattr(registry, "TASK_NAMES", set(registry.TASK_NAMES))

    class Poll(OptionTask):
        name = "a_poll"
        setting_names = (*OptionTask.setting_names, "audience")

    assert task_in({"audience": "all"}).settings == {"audience": "all"}
    assert task_in({"choices": ["a", "b"]}).name == "choice"


@pytest.fixture(scope="module")
def with_task_file(tmp_path_factory):
    """A folder with a copy of the package that has one more file in `tasks/`, and that task's head and rows."""
    folder = tmp_path_factory.mktemp("single_file")
    package = shutil.copytree(Path(rapcal_hf.__file__).parent, folder / "rapcal_hf")
    shutil.copy(toy_task.__file__, package / "tasks" / "any_name.py")
    CalibrationHead(HeadConfig.for_backend("toy", {"token_probs"}, WordList.name)).save_pretrained(folder / "head")
    row = {"prediction": "a b", "answers": ["a"], "scored_by": HEAD, "task": WordList.name}
    write_table([row], folder / "rows.jsonl")
    return folder


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        (
            "from rapcal_hf.cli import main; main('grade --task word_list --data rows.jsonl --out out.jsonl'.split())",
            "0 of 1 correct (0.0%). Wrote out.jsonl",
        ),
        ("from rapcal_hf.heads.storage import read_config; print(read_config(Path('head')).task)", "word_list"),
        (
            "from rapcal_hf.data import read_table; from rapcal_hf.tasks.choosing import scoring_task; "
            "print(scoring_task(read_table('rows.jsonl')).name)",
            "word_list",
        ),
    ],
    ids=["flag", "saved head", "scored rows"],
)
def test_a_task_in_a_single_file_is_found_without_an_import(with_task_file, code, printed):
    command = [sys.executable, "-c", f"from pathlib import Path; {code}"]
    env = {**os.environ, "PYTHONPATH": str(with_task_file)}
    run = subprocess.run(command, cwd=with_task_file, env=env, capture_output=True, text=True)
    assert run.stdout.strip() == printed, run.stderr


def spans(name):
    return {"prediction": "7", "spans": [{"start": 0, "end": 1, "confidence": 0.5, "name": name}]}


@pytest.mark.parametrize(
    ("row", "task", "unit"),
    [
        ({"prediction": "7"}, "short", "answer"),
        ({"prediction": "a", "choices": ["a", "b"], "choice_probs": [0.6, 0.4]}, "choice", "answer"),
        (spans(None), "chat", "sentence"),
        (spans("claim"), "chat", "sentence"),
        (spans("/total"), "json", "field"),
        (spans("answer"), "reasoning", "answer"),
        ({**spans("answer"), "scored_by": HEAD, "task": "chat"}, "chat", "sentence"),
        ({**spans(None), "scored_by": HEAD, "task": WordList.name}, WordList.name, "span"),
        ({**spans(None), "scored_by": HEAD, "task": "not_installed"}, "chat", "sentence"),
        ({"task": "reasoning", "prediction": "7", "scored_by": HEAD}, "short", "answer"),
    ],
)
def test_scored_rows_name_their_task_or_else_are_matched_to_one(row, task, unit):
    assert (scoring_task(Table([row])).name, span_unit(Table([row]))) == (task, unit)


@pytest.mark.parametrize("run", ["calibrate", "opinions"])
def test_the_unsealed_cards_of_the_release_are_recognised(run):
    folder = Path(__file__).parents[1] / "release" / "c7c01f5" / run / "out"
    assert is_generated((folder / "README.md").read_text(encoding="utf-8"), folder)
