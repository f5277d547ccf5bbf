"""What we write, we read back unchanged, or we refuse it by row."""

import csv
import datetime
import json

import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError

SUFFIXES = ["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]
AWKWARD = [
    *"'\"=+-@,;|\t\r\n \\[]{}#\x00\x1b\x85\u2028\ufeff\uffff\xa0é😀",
    *[
        "None",
        "NA",
        "null",
        "007",
        "1984",
        "1e5",
        "TRUE",
        "#N/A",
        "_x000D_",
        "_x005F",
        "```",
        "sep=",
        "Total",
    ],
    *["question", "correct", "&amp;", "]]>"],
]
texts = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=5).map("".join)
some_text = texts.filter(bool)
rows = st.fixed_dictionaries(
    {
        "id": some_text,
        "question": some_text,
        "answers": st.lists(texts, max_size=2).map(lambda answers: [*answers, "gold"]),
        "prediction": st.none() | texts,
        "correct": st.none() | st.booleans(),
        "confidence": st.none() | st.floats(0, 1),
        "note": st.none() | some_text,
    }
)


def round_trip(table, path):
    write_table(iter(table), path)
    return read_table(path).rows


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(table=st.lists(rows, min_size=1, max_size=6))
def test_any_text_round_trips(tmp_path_factory, suffix, table):
    assert round_trip(table, tmp_path_factory.getbasetemp() / f"any.{suffix}") == table


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_pair_of_awkward_texts_round_trips(tmp_path, suffix):
    table = [{"prediction": first + second} for first in AWKWARD for second in ["", *AWKWARD]]
    assert round_trip(table, tmp_path / f"a.{suffix}") == table


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_answer_stays_distinct_from_no_answer(tmp_path, suffix):
    table = [
        {"question": "a", "prediction": "", "flags": ["empty"]},
        {"question": "b", "prediction": None, "flags": None},
        {"question": "c", "prediction": "", "flags": []},
    ]
    assert round_trip(table, tmp_path / f"a.{suffix}") == table


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nested_columns_round_trip(tmp_path, suffix):
    turn = {"role": "user", "content": '=Why "so"?'}
    table = [
        {"messages": [turn], "context": ["a", "b"], "token_probs": [0.1 + 0.2, 1e-300]},
        {"messages": [turn | {"name": "Ada"}], "context": "one passage", "token_probs": []},
    ]
    assert round_trip(table, tmp_path / f"a.{suffix}") == table


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_first_appears_late_is_kept(tmp_path, suffix):
    table = [{"id": str(index), "correct": None} for index in range(2100)]
    table.append({"id": "last", "correct": True, "late": "x"})
    result = round_trip(table, tmp_path / f"a.{suffix}")
    assert (len(result), result[0]["late"], result[-1]) == (2101, None, table[-1])


def test_parquet_keeps_native_types_and_falls_back_to_json(tmp_path):
    day = datetime.date(2024, 2, 1)
    table = [
        {"answers": ["a"], "day": day, "meta": {"k": 1}, "mixed": 1, "none": {}, "big": 2**70, "flag": 0.5},
        {"answers": ["b"], "day": day, "meta": {"k": 2}, "mixed": "1", "none": {}, "big": 1, "flag": True},
    ]
    assert repr(round_trip(table, tmp_path / "a.parquet")) == repr(table)
    assert pq.read_table(tmp_path / "a.parquet").to_pylist()[0]["meta"] == {"k": 1}


def test_no_cell_can_run_as_a_formula(tmp_path):
    table = [{"=name": text} for text in ["=1+1", "@SUM(A1)", "+A1", "-A1", " =1", "'=1", "-0.5", "'Tis"]]
    expected = ["'=name", "'=1+1", "'@SUM(A1)", "'+A1", "'-A1", "' =1", "''=1", "-0.5", "'Tis"]
    assert round_trip(table, tmp_path / "a.csv") == round_trip(table, tmp_path / "a.xlsx") == table
    assert [cells[0] for cells in csv.reader((tmp_path / "a.csv").read_text().splitlines())] == expected
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in expected]


def test_other_tools_can_read_what_we_write(tmp_path):
    table = [{"question": "a\u2028b", "answers": ["é"], "correct": True, "confidence": 0.5}]
    for suffix in ("jsonl", "json", "csv"):
        write_table(table, tmp_path / f"a.{suffix}")
    assert [json.loads(line) for line in (tmp_path / "a.jsonl").read_text("utf-8").splitlines()] == table
    assert json.loads((tmp_path / "a.json").read_bytes()) == table
    assert (tmp_path / "a.csv").read_text("utf-8").endswith(',"[""é""]",true,0.5\n')


@pytest.mark.parametrize(
    ("suffix", "value", "cause"),
    [
        ("xlsx", "x" * 32_768, "`note` has 32,768 characters"),
        *[(suffix, "\ud83d", "half of a character") for suffix in ("csv", "xlsx", "parquet")],
        *[(suffix, object(), "type object") for suffix in ("jsonl", "csv", "parquet")],
        ("csv", None, "it has no values"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_what_a_format_cannot_hold_is_rejected_by_row(tmp_path, suffix, value, cause):
    path = tmp_path / f"a.{suffix}"
    write_table([{"note": "earlier"}], path)
    with pytest.raises(InputError, match=f"a.{suffix}: row 2 .*{cause}"):
        write_table([{"note": "fine"}, {"note": value}], path)
    assert read_table(path).rows == [{"note": "earlier"}]
    assert list(tmp_path.iterdir()) == [path]
