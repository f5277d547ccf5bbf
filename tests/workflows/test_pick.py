import csv
from collections import Counter

import openpyxl
import pandas as pd
import pytest

from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.workflows import pick

ROWS = [
    {"id": i, "question": f"Q{i}?", "prediction": f"A{i}", "confidence": i / 20, "note": "kept"} for i in range(20)
]


def ids(rows):
    return [row["id"] for row in rows]


def test_the_draw_is_seeded_in_order_and_extended_by_a_larger_n():
    picked = pick(ROWS, n=5)
    assert picked == [ROWS[i] | {"correct": None} for i in sorted(ids(picked))]
    assert len(picked) == 5
    assert set(ids(picked)) < set(ids(pick(ROWS[::-1], n=8)))
    assert ids(picked) != ids(pick(ROWS, n=5, seed=1))


def test_every_row_is_equally_likely():
    table = read_table(ROWS)
    counts = Counter(i for seed in range(400) for i in ids(pick(table, n=5, seed=seed)))
    assert all(70 < counts[i] < 130 for i in range(20))


def test_labelled_rows_repeats_and_earlier_picks_are_passed_over(caplog):
    rows = [ROWS[0] | {"correct": False}, ROWS[1], ROWS[1] | {"question": " q1 "}, ROWS[2], ROWS[3]]
    assert ids(pick(rows, n=4, exclude=[[ROWS[3]]])) == [1, 2]
    assert "only 2 distinct questions" in caplog.text


def test_a_data_frame_comes_back_with_its_index():
    picked = pick(pd.DataFrame(ROWS, index=range(100, 120)), n=3)
    assert list(picked.index) == [100 + i for i in picked["id"]]


def test_a_csv_has_a_blank_cell_beside_each_prediction(tmp_path):
    pick([row | {"correct": None} for row in ROWS], n=3, out=tmp_path / "picked.csv")
    header, *lines = csv.reader((tmp_path / "picked.csv").read_text(encoding="utf-8-sig").splitlines())
    assert header == ["id", "question", "prediction", "correct", "confidence", "note"]
    assert [line[3] for line in lines] == ["", "", ""]


def test_marks_in_a_workbook_are_read_back_and_never_overwritten_by_accident(tmp_path, capsys):
    pool, out = tmp_path / "pool.jsonl", tmp_path / "picked.xlsx"
    write_table(ROWS, pool)
    command = ["pick", "--data", str(pool), "--n", "3", "--out", str(out)]
    assert main(command) == main(command) == 0
    workbook = openpyxl.load_workbook(out)
    workbook.active["D2"], workbook.active["D3"] = "yes", False
    workbook.save(out)

    assert main(command) == 2
    assert "may hold someone's labels" in capsys.readouterr().err
    assert [row.get("correct") for row in read_table(out)] == [True, False, None]

    assert main([*command[:-1], str(tmp_path / "more.csv"), "--exclude", str(out)]) == 0
    assert not set(map(str, ids(read_table(out)))) & set(map(str, ids(read_table(tmp_path / "more.csv"))))
    assert main([*command, "--force"]) == 0
    assert [row.get("correct") for row in read_table(out)] == [None] * 3


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([ROWS[0] | {"correct": True}], {}, "nothing to label"),
        ([{"question": "Why?"}], {}, "rapcal answer"),
        (ROWS, {"exclude": [ROWS]}, "is excluded"),
        (ROWS, {"exclude": "earlier.csv"}, "list of tables"),
        (ROWS, {"n": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(rows, settings, message):
    with pytest.raises(InputError, match=message):
        pick(rows, **settings)
