import pytest

from rapcal_hf.data import ReadOptions, read_table, table, write_table
from rapcal_hf.data.losses import loss_in
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.table import ABOUT_AN_ANSWER, head_task_name, without_columns
from rapcal_hf.tasks.choosing import scoring_task

HEAD, OTHER_HEAD = "f0123456789abcde", "fedcba9876543210"


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".tsv", ".xlsx", ".parquet"])
def test_a_fingerprint_that_looks_like_a_number_stays_text(tmp_path, suffix):
    rows = [{"scored_by": mark} for mark in ("0012345678901234", "1234567890123e45", "9f8e7d6c5b4a3210")]
    write_table(rows, tmp_path / f"rows{suffix}")
    assert read_table(tmp_path / f"rows{suffix}").rows == rows


@pytest.mark.parametrize("value", [7, ["a", "b"], {"team": 1}, "", " x ", 1.0, True])
def test_a_group_of_any_type_is_kept_as_it_came(value):
    (row,) = read_table([{"question": "Who?", "group": value}])
    assert repr(row) == repr({"question": "Who?", "group": value})


def test_another_spelling_gives_the_group_and_stays():
    assert read_table([{"Group": 1}]).rows == [{"Group": 1, "group": 1}]


def test_a_column_that_names_the_group_keeps_its_own_meaning():
    rows = [{"question": "Who?", "context": "A passage.", "group": "control"}]
    (row,) = read_table(rows, ReadOptions(columns={"group": "context"}))
    assert row == {"question": "Who?", "context": "A passage.", "group": "A passage.", "group_original": "control"}


@pytest.fixture
def _tasks(monkeypatch):
    monkeypatch.setattr(table, "TASK_NAMES", {"short", "reasoning"})


@pytest.mark.usefixtures("_tasks")
@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".xlsx", ".parquet"])
def test_a_heads_task_is_read_back_replaced_and_dropped_with_the_answer(tmp_path, suffix):
    write_table([with_confidence({"question": "Who?"}, 0.4, HEAD, "short")], tmp_path / f"rows{suffix}")
    (row,) = read_table(tmp_path / f"rows{suffix}")
    assert head_task_name(row) == "short"
    assert with_confidence(row, 0.5, OTHER_HEAD, "reasoning") == {
        "question": "Who?",
        "flags": [],
        "confidence": 0.5,
        "scored_by": OTHER_HEAD,
        "task": "reasoning",
    }
    assert without_columns(row, ABOUT_AN_ANSWER) == {"question": "Who?"}


@pytest.mark.usefixtures("_tasks")
@pytest.mark.parametrize(
    "row",
    [
        {"task": "reasoning"},
        {"task": ["a", "b"]},
        {"task": "reasoning", "scored_by": HEAD},  # scored before rows recorded their task
        {"scored_by": HEAD, "task": "billing"},  # set by the user after scoring
    ],
)
def test_a_users_own_task_column_is_kept(row):
    assert head_task_name(row) is None
    assert without_columns(row, ABOUT_AN_ANSWER) == {"task": row["task"]}
    twice = with_confidence(with_confidence(row, 0.4, HEAD, "short"), 0.5, OTHER_HEAD, "short")
    del twice["flags"], twice["confidence"]
    assert twice == {"task_original": row["task"], "scored_by": OTHER_HEAD, "task": "short"}


@pytest.mark.usefixtures("_tasks")
def test_a_heads_task_survives_a_writer_that_sorts_keys():
    row = dict(sorted(with_confidence({"task": "reasoning"}, 0.5, HEAD, "short").items()))
    assert (head_task_name(row), row["task_original"]) == ("short", "reasoning")


@pytest.mark.usefixtures("_tasks")
@pytest.mark.parametrize(("task", "is_lost"), [("short", False), ("billing", True)])
def test_only_a_users_own_task_is_lost_with_a_replaced_file(tmp_path, task, is_lost):
    write_table([{"question": "Who?", "confidence": 0.5, "scored_by": HEAD, "task": task}], tmp_path / "out.csv")
    loss = loss_in(tmp_path / "out.csv", [read_table([{"question": "Who?"}])], lambda rows: rows, is_untouched=False)
    assert ("`task`" in (loss or "")) == is_lost


def test_a_mapping_to_task_means_the_users_own_column_after_scoring():
    scored = [with_confidence({"task": name}, 0.5, "f0123456789abcde", "short") for name in "ab"]
    assert [row["group"] for row in read_table(scored, ReadOptions(columns={"group": "task"}))] == ["a", "b"]


@pytest.mark.parametrize("name", ["json", "chat", "choice", "reasoning"])
def test_a_task_that_cannot_have_scored_the_rows_is_the_users_own_column(name):
    row = {"prediction": "Lima", "answers": ["Lima"], "confidence": 0.5, "scored_by": "f0123456789abcde", "task": name}
    assert scoring_task(read_table([row])).name == "short"
