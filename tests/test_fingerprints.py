import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from rapcal_hf import CalibrationHead
from rapcal_hf.baselines import RAPCal, fingerprints
from rapcal_hf.baselines.fingerprints import fingerprint, installation, values_digest
from rapcal_hf.readers import Reader
from rapcal_hf.tasks import Task, registry, task

SOURCE = """
import dataclasses, functools, re, types
LEVEL, TABLE, WORD = 0.11, {"weights": [0.12]}, re.compile("0.13")

@functools.cache
def helper(x, by=0.14, *, plus=0.15):
    return [by * one + plus + 0.16 for one in x]

def made(factor):
    return lambda x: factor * x

@dataclasses.dataclass
class Settings:
    rate: float = 0.17

class Base:
    floor = 0.18
    @property
    def ceiling(self):
        return 0.19
    @staticmethod
    def shift():
        return 0.21

class Mine(Base):
    scale, partly = made(0.22), functools.partial(max, 0.23)
    def __init__(self, size=0.24):
        self.size = size
    def score(self, x):
        return helper(x), LEVEL, TABLE, WORD, Settings(), x + 0.25

def unused():
    return 0.99
"""


def defined(source):
    exec(source, names := {"__name__": "mine"})
    return fingerprint(names["Mine"]())


@pytest.mark.parametrize("old", [*(f"0.{n}" for n in range(11, 26) if n != 20), "x +"])
def test_every_part_that_an_object_uses_counts(old):
    assert defined(SOURCE.replace(old, "x -" if old == "x +" else "0.5")) != defined(SOURCE)


def test_comments_and_unused_code_do_not():
    assert defined("# A note.\n" + SOURCE.replace("0.99", "0.5")) == defined(SOURCE)
    assert defined(SOURCE).has_user_code


@pytest.mark.parametrize(
    "make", [np.float32, torch.tensor, lambda n: np.full(9, n), lambda n: LogisticRegression(C=n)]
)
def test_a_librarys_objects_count_by_their_values(make):
    one, same, other = (values_digest([threading.Lock(), make(number)]) for number in (1, 1, 2))
    assert one == same != other


def test_a_helper_that_is_imported_in_a_functions_body_counts(tmp_path, monkeypatch):
    (tmp_path / "late_helper.py").write_text("LEVEL = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def score():
        from late_helper import LEVEL

        return LEVEL

    before = fingerprint(score)
    sys.modules["late_helper"].LEVEL = 2
    assert fingerprint(score) != before
    del sys.modules["late_helper"]


def test_a_task_that_a_method_does_not_use_does_not_count(monkeypatch):
    before = fingerprint(RAPCal())
    monkeypatch.setitem(registry._CLASSES, "mine", type("Mine", (task.Task,), {}))
    assert fingerprint(RAPCal()) == before


def test_an_edit_to_any_file_of_the_package_is_another_installation(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "__file__", str(tmp_path / "baselines" / "fingerprints.py"))
    (tmp_path / "rows.jsonl").write_text("1")
    before = installation()
    (tmp_path / "rows.pyc").write_text("1")
    assert installation() == before
    (tmp_path / "rows.jsonl").write_text("2")
    assert installation() != before


def test_the_packages_methods_and_studies_have_one_key_in_every_process():
    program = """
from rapcal_hf.baselines.fingerprints import fingerprint
from rapcal_hf.benchmark.methods import METHODS
from studies import monitor, teachers
print(fingerprint(METHODS), fingerprint(monitor._trials, teachers._Local, teachers._api_records).digest)
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    )
    assert first == second
    assert "has_user_code=False" in first


def test_defining_a_task_or_a_reader_changes_no_fingerprint():
    before = fingerprint(CalibrationHead)

    class Unused(Reader):
        name = "unused"

    class UnusedTask(Task):
        name = "unused"

    assert fingerprint(CalibrationHead) == before == (before.digest, False)
