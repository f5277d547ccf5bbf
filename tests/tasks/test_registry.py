import subprocess
import sys
from pathlib import Path

import pytest

from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.card import is_generated
from rapcal_hf.tasks import OptionTask, Task, registry
from rapcal_hf.tasks.choosing import scoring_task, span_unit, task_in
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
