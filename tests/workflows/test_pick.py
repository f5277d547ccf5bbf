import csv
import json
from collections import Counter
from itertools import chain

import numpy as np
import openpyxl
import pandas as pd
import pytest

from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.workflows import pick, score, threshold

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


def test_labelled_rows_and_earlier_picks_are_passed_over(caplog):
    rows = [ROWS[0] | {"correct": False}, ROWS[1], ROWS[1] | {"question": " q1 "}, ROWS[2], ROWS[3]]
    assert ids(pick(rows, n=4, exclude=[[ROWS[3]]])) == [1, 1, 2]
    assert "only 3 are left" in caplog.text
    assert "Skipped 1 rows that are labelled" in caplog.text


def traffic(column="question", popular=100, others=200, name="Question"):
    """Rows of equal confidence, in which one much-asked question is answered wrongly."""
    wrong = [{column: "Opening hours?", "prediction": "Yes", "confidence": 0.9, "truth": False}] * popular
    return wrong + [
        {column: f"{name} {i}?", "prediction": f"A{i}", "confidence": 0.9, "truth": True} for i in range(others)
    ]


def n_popular(rows):
    return sum(not row["truth"] for row in rows)


@pytest.mark.parametrize("column", ["question", "prompt"])
def test_a_popular_wrong_answer_keeps_its_weight_and_forbids_a_threshold(column):
    samples = [pick(traffic(column), seed=seed) for seed in range(30)]
    assert n_popular(chain(*samples)) / (30 * 64) == pytest.approx(1 / 3, abs=0.03)
    marked = [row | {"correct": row["truth"]} for row in samples[0]]
    assert threshold(marked, max_error=0.1).threshold is None


def test_a_question_has_not_the_same_luck_in_every_table():
    counts = [n_popular(pick(traffic(name=f"Week {week}"))) for week in range(60)]
    # Drawing 64 of 300 rows, a third of them alike, has a standard deviation of 3.35.
    assert np.std(counts) == pytest.approx(3.35, rel=0.25)
    assert np.mean(counts) == pytest.approx(64 / 3, abs=1.3)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
@pytest.mark.parametrize("numbered", [False, True])
def test_excluding_a_pick_takes_away_its_rows_and_not_their_repeats(tmp_path, suffix, numbered):
    rows = [row | ({"id": i} if numbered else {}) for i, row in enumerate(traffic())]
    first = pick(rows, n=100, out=tmp_path / f"first{suffix}")
    rescored = [row | {"confidence": 0.8} for row in rows]
    rest = pick(rescored, n=300, exclude=[tmp_path / f"first{suffix}"])
    assert Counter((row.get("id"), row["question"]) for row in first + rest) == Counter(
        (row.get("id"), row["question"]) for row in rows
    )


@pytest.mark.parametrize("step", [0, 1])
def test_the_second_sample_is_fair_with_the_same_seed_or_another(step):
    rows = traffic()
    seconds = [pick(rows, seed=seed + step, exclude=[pick(rows, n=128, seed=seed)]) for seed in range(30)]
    assert n_popular(chain(*seconds)) / (30 * 64) == pytest.approx(1 / 3, abs=0.03)


def test_a_draw_is_spread_over_groups_and_every_row_stays_equally_likely():
    groups = ["large"] * 100 + [f"passage {i // 4}" for i in range(160)] + [None] * 40
    table = read_table([row | {"id": i, "group": groups[i]} for i, row in enumerate(traffic())])
    samples = [pick(table, n=45, seed=seed) for seed in range(60)]
    for sample in samples:
        passages = [row["group"] for row in sample if str(row["group"]).startswith("passage")]
        assert len(passages) == len(set(passages))
    kinds = Counter(str(row["group"])[:4] for row in chain(*samples))
    assert [kinds[kind] / 60 for kind in ("larg", "pass", "None")] == pytest.approx([15, 24, 6], abs=0.8)
    assert set(ids(samples[0])) < set(ids(pick(table, n=60)))


def test_rows_of_another_log_take_no_weight_from_a_popular_question():
    last_week = [*traffic(name="Older question"), traffic()[-1]]
    rest = pick(traffic(), n=300, exclude=[last_week])
    assert (n_popular(rest), len(rest)) == (100, 299)


@pytest.mark.parametrize("named", [{}, {"scored_by": "f1"}])
def test_marks_on_the_same_scores_draw_a_warning_that_they_may_be_stale(caplog, named):
    rows = [row | named for row in ROWS]
    first = pick(rows, n=5)
    marked = [row | {"correct": True} for row in first]
    pick(rows, n=5, exclude=[first])
    pick([row | {"confidence": 0.123, "scored_by": "f2"} for row in rows], n=5, exclude=[marked])
    assert not caplog.text
    pick(rows, n=5, exclude=[marked])
    assert "these are stale" in caplog.text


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
    assert "holds the labels of 2 rows" in capsys.readouterr().err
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


class TestBelow:
    @pytest.fixture
    def scored(self, tmp_path):
        schema = json.dumps({"properties": {"total": {"type": "number"}, "unit": {"enum": ["kg", "lb"]}}})
        replies = [{"total": 12, "unit": "kg"}, {"total": 21, "unit": "t"}, {"total": 12, "unit": '=A1&"x"'}, None]
        rows = [
            {"id": f"r{n}", "context": "Total 12\nUnit kg", "schema": schema}
            | {"prediction": json.dumps(reply) if reply else "Sorry?"}
            for n, reply in enumerate(replies)
        ]
        score(rows, model="builtin:json", out=tmp_path / "scored.csv")
        return tmp_path / "scored.csv"

    def test_each_doubtful_field_is_a_row_with_its_value_and_evidence(self, scored):
        listed = pick(scored, below=0.5)
        assert [(row["row"], row["id"], row["field"], row["value"]) for row in listed] == [
            (2, "r1", "/total", "21"),
            (2, "r1", "/unit", "t"),
            (3, "r2", "/unit", '=A1&"x"'),
            (4, "r3", "", "Sorry?"),
        ]
        assert (listed[0]["evidence"], listed[0]["confidence"] < 0.5) == ("Total 12", True)
        assert [row["problem"] for row in listed[:2]] == ["schema_mismatch", "'t' is not one of ['kg', 'lb']"]
        assert listed[3]["problem"] == "invalid_json"

    def test_values_stay_text_in_a_spreadsheet(self, scored, tmp_path, capsys):
        main(["pick", "--data", str(scored), "--below", "0.5", "--out", str(tmp_path / "review.xlsx")])
        assert "Wrote 4 spans with a confidence below 0.5" in capsys.readouterr().out
        values = {cell.value: cell.data_type for cell in openpyxl.load_workbook(tmp_path / "review.xlsx").active["D"]}
        assert values['\'=A1&"x"'] == values["21"] == "s"

    def test_nothing_doubtful_is_an_empty_table(self, scored, tmp_path, capsys):
        write_table(read_table(scored)[:1], tmp_path / "right.jsonl")
        main(["pick", "--data", str(tmp_path / "right.jsonl"), "--below", "0.5", "--out", str(tmp_path / "none.csv")])
        assert "Wrote 0 spans" in capsys.readouterr().out

    @pytest.mark.parametrize(
        ("options", "message"),
        [({"below": 50}, "below"), ({"below": 0.5, "n": 3}, "Leave out --n"), ({"below": 0.5}, "no scored `spans`")],
    )
    def test_bad_input_is_named(self, options, message):
        with pytest.raises(InputError, match=message):
            pick(ROWS, **options)
