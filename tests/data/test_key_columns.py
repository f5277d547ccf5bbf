import pytest

from rapcal_hf.data import ReadOptions, read_table, write_table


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
