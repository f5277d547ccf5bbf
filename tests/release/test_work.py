"""What a release left on a user's disk opens whole, and its stopped runs resume without redoing finished work."""

import json
import shutil
from pathlib import Path

import pytest

from rapcal_hf import workflows
from rapcal_hf.data import read_table
from tests.release import saved, work

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/work.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def expected(release, name):
    return json.loads((release / "work.json").read_text())[name]


def assert_same(found, wanted, tolerance=1e-4):
    for key, value in wanted.items():
        assert found[key] == pytest.approx(value, abs=tolerance), key


@pytest.mark.parametrize("name", work.COMMANDS)
def test_a_repeated_command_does_only_the_work_that_was_left(release, name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release / name, tmp_path / name))
    with work.counting_work() as done:
        numbers = work.COMMANDS[name]()
    pinned = expected(release, name)
    assert +done == pinned["left"] != pinned["whole"]
    # A head that is adapted to eight rows moves by up to 8e-4 with the last bit of their features.
    tolerance = 2e-3 if name == "opinions" else 1e-4
    assert_same(dict(enumerate(numbers)), dict(enumerate(pinned["numbers"])), tolerance)


def test_a_finished_command_can_be_repeated_without_force(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release / "calibrate", tmp_path / "calibrate"))
    work.calibrate()
    before, after = (read_table(folder / "out/scored.jsonl") for folder in (release / "calibrate", Path()))
    assert [row["confidence"] for row in after] == pytest.approx([row["confidence"] for row in before], abs=1e-4)


@pytest.mark.parametrize("suffix", work.TABLE_FORMATS)
def test_a_scored_table_gives_its_figures(release, suffix):
    assert_same(work.table_results(release / f"scored.{suffix}"), expected(release, "table"))


def test_a_gateway_log_is_read_whole(release):
    assert_same(work.log_results(release / "log.jsonl"), expected(release, "log"))


@pytest.mark.parametrize("name", work.THRESHOLD_HEADS)
def test_a_threshold_is_found_again_and_its_head_takes_it(release, name):
    flags = expected(release, f"threshold {name}")
    assert work.threshold_results(release / f"marked_{name}.csv", name) == flags
    scored = workflows.score(saved.rows(3, seed=2), model=work.head(name), **flags)
    assert {row["scored_by"] for row in scored} == {flags["scored_by"]}
