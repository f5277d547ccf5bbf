import pytest

from rapcal_hf.data import Table, read_table
from rapcal_hf.grading.graders import GRADER_NAMES, get_grader
from rapcal_hf.grading.rows import grade_rows

FACT = {"prediction": "Lima", "answers": ["Lima"]}
ORDER = {"prediction": '{"item": "lamp", "count": 3}', "answers": ['{"item": "lamp", "count": 2}']}


def test_a_table_comes_back_as_one_that_knows_its_rows():
    graded = grade_rows(Table([FACT], "a.csv", [7]))
    assert (graded.where(0), graded[0]["correct"]) == ("a.csv, row 7", True)


def test_a_row_with_no_answer_stays_unlabelled_and_is_counted(caplog):
    flagged = [
        ("", "failed"),
        ("Li", "filtered"),
        ("", "tool_call"),
        ("", "refused"),
        ("No.", "refused"),
        ("", "empty"),
    ]
    rows = grade_rows([{**FACT, "prediction": text, "flags": [flag]} for text, flag in flagged])
    assert [row.get("correct") for row in rows] == [None, None, None, None, False, False]
    assert "Left 4 of 6 rows unlabelled" in caplog.text


@pytest.mark.parametrize(
    ("row", "grader", "expected"),
    [
        ({"answers": 0.00005, "prediction": "0.00005"}, "default", True),
        ({"answers": 0.00005, "prediction": "5"}, "default", False),
        ({"answers": True, "prediction": "Yes"}, "default", True),
        ({"answers": False, "prediction": "No"}, "default", True),
        ({"answers": ["1945.0"], "prediction": "1945"}, "exact", True),
        ({"answers": ["2.5"], "prediction": "5.2"}, "f1", False),
        ({"answers": "48 + 24 = 72\n#### 72", "prediction": "48 / 2 = 24, and 48 + 24 = 72."}, "default", True),
        ({"answer": 1, "choices": ["Cusco", "Lima"], "prediction": "B"}, "default", True),
        ({"answer": 1, "options": ["Cusco", "Lima"], "prediction": "A"}, "default", False),
        ({"answers": "B", "choices": {"label": ["A", "B"], "text": ["x", "y"]}, "prediction": "B"}, "default", True),
        ({**FACT, "choices": 3}, "default", True),
    ],
)
def test_gold_as_data_sets_store_it(row, grader, expected):
    assert grade_rows(read_table([{"question": "Well?", **row}]), grader)[0]["correct"] is expected


@pytest.mark.parametrize("name", GRADER_NAMES)
def test_json_that_differs_in_a_value_is_wrong_and_is_pointed_out_once(name, caplog):
    grader = get_grader(name)
    for _ in range(2):
        assert [row["correct"] for row in grade_rows([FACT, ORDER, ORDER], grader)] == [True, False, False]
    (warning,) = caplog.messages
    assert warning.startswith(f"row 2: the `{name}` grader does not suit answers that are JSON")
    assert "--grader module:function" in warning


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ({"prediction": "SELECT a FROM b", "answers": ["SELECT c FROM b"]}, "code"),
        ({"prediction": "Rain.", "answers": ["It rained all day. " * 10]}, "long prose"),
        ({"prediction": "It rained all day. " * 50, "answers": ["rain"]}, "long prose"),
    ],
)
def test_other_answers_that_do_not_suit_are_pointed_out(row, kind, caplog):
    grade_rows([row])
    assert f"answers that are {kind}" in caplog.text


@pytest.mark.parametrize(
    ("rows", "grader"),
    [
        ([ORDER], lambda prediction, answers: True),
        ([{**ORDER, "correct": True}], "default"),
        ([FACT] * 20 + [{**FACT, "prediction": '{"a": 1}'}], "default"),
        ([{"prediction": "One more is added. " * 50 + "\n#### 50", "answers": ["50"]}], "default"),
        ([{"prediction": "Rain.", "answers": ["It rained all day. " * 10]}], "rouge-l"),
    ],
)
def test_nothing_is_said_where_the_grader_suits(rows, grader, caplog):
    grade_rows(rows, grader)
    assert not caplog.messages
