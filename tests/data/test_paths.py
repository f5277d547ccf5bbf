"""Other tools' exports, read through column paths."""

import json
import math
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.data import ReadOptions, read_table, write_table
from rapcal_hf.errors import InputError

SAMPLE = {"doc": {"question": "Capital of Peru?"}, "target": ["Lima"], "filtered_resps": ["Cusco"], "exact_match": 0.0}
SAMPLE_COLUMNS = {"question": "doc.question", "prediction": "filtered_resps.0", "correct": "exact_match"}


def completion(text="Lima", reason="stop"):
    logprobs = {"content": [{"token": text, "logprob": math.log(0.5)}]}
    return {"choices": [{"message": {"content": text}, "logprobs": logprobs, "finish_reason": reason}]}


def batch_line(body):
    return {"id": "batch_1", "custom_id": "q1", "response": {"status_code": 200, "body": body}}


def read(data, **columns):
    return read_table(data, ReadOptions(columns=columns))


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "xlsx", "parquet", "pandas.csv"])
def test_paths_reach_into_every_format(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "pandas.csv":
        pd.DataFrame([SAMPLE]).to_csv(path, index=False)
    else:
        write_table([SAMPLE], path)
    (row,) = read(path, **SAMPLE_COLUMNS)
    assert [row[column] for column in SAMPLE_COLUMNS] == ["Capital of Peru?", "Cusco", False]
    assert set(row) == {*SAMPLE, *SAMPLE_COLUMNS}


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ({"a.b": "yes", "a": {"b": "no"}}, "a.b"),
        ({"a[0]": "yes", "a": ["no"]}, "a[0]"),
        ({"a.b": ["yes"]}, "a.b.0"),
        ({"a": {"b.c": "yes"}}, "a.b.c"),
        ({"a": [["no", "yes"]]}, "a[0][-1]"),
        ({"a": {"0": "yes"}}, "a.0"),
        ({"a": json.dumps({"b": json.dumps(["yes"])})}, "a.b.0"),
        ({"a": "['yes' 'no']"}, "a.0"),
        ({"question": {"stem": "yes"}}, "question.stem"),
    ],
)
def test_what_a_path_names(record, path):
    assert read([record], question=path)[0]["question"] == "yes"


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.integers(0, 2) | st.text("abé", min_size=1, max_size=3), min_size=1, max_size=5), st.booleans())
def test_any_path_finds_what_was_put_there(steps, as_text):
    value = "needle"
    for step in reversed(steps):
        value = [*["hay"] * step, value, "hay"] if isinstance(step, int) else {"hay": 1, step: value}
    record = {"root": json.dumps(value) if as_text else value}
    assert read([record], question=".".join(map(str, ["root", *steps]))).rows == [record | {"question": "needle"}]


def test_a_row_without_the_part_is_blank_and_one_of_another_shape_is_rejected():
    rows = [{"out": ["a"]}, {"out": []}, {"out": None}]
    assert [row.get("prediction") for row in read(rows, prediction="out.0")] == ["a", None, None]
    with pytest.raises(InputError, match=r"row 4: `out\.0` leads to 'Lima'"):
        read([*rows, {"out": "Lima"}], prediction="out.0")


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "path", ["response.body", "response.body.choices.0", "response.body.choices[0].message.content"]
)
def test_a_stored_completion_gives_its_text_and_probabilities(path, as_text):
    line = batch_line(completion())
    line["response"] = json.dumps(line["response"]) if as_text else line["response"]
    (row,) = read([line], prediction=path, confidence="likelihood")
    given = {"prediction": "Lima", "token_probs": [0.5], "likelihood": 0.5, "confidence": 0.5, "flags": []}
    assert row == line | given


def test_a_completion_may_be_the_row_or_its_prediction():
    assert read([completion()], prediction="choices.0.message.content")[0]["token_probs"] == [0.5]
    (row,) = read([{"prediction": completion()}])
    assert (row["prediction"], row["prediction_original"]) == ("Lima", completion())


def test_a_completion_may_give_the_probabilities_alone():
    (row,) = read([{"prediction": "lima", "raw": completion()}], token_probs="raw.choices.0.logprobs")
    assert (row["prediction"], row["token_probs"]) == ("lima", [0.5])


def test_requests_that_gave_no_answer_are_flagged():
    bodies = [completion(reason="content_filter"), {"error": {"message": "Too long"}}]
    table = read(map(batch_line, bodies), prediction="response.body")
    assert [row["flags"] for row in table] == [["filtered"], ["failed"]]
    assert table[1]["prediction"] is None


def test_a_damaged_completion_is_rejected_by_row():
    damaged = completion()
    damaged["choices"][0]["logprobs"]["content"] = [3]
    with pytest.raises(InputError, match=r"row 2: `response\.body` cannot be read"):
        read(map(batch_line, [completion(), damaged]), prediction="response.body")


def test_the_index_of_a_completion_is_not_offered_as_a_label():
    body = completion()
    body["choices"][0]["index"] = 0
    with pytest.raises(InputError, match=r"with --correct-column\.$"):
        read([batch_line(body)]).require("correct")


@pytest.mark.parametrize(
    ("record", "columns", "column", "expected"),
    [
        (SAMPLE, {}, "question", "Capital of Peru?"),
        (SAMPLE, {"question": "doc.qestion"}, "question", "Capital of Peru?"),
        (SAMPLE, {"question": "doc"}, "question", "Capital of Peru?"),
        (SAMPLE, {"prediction": "filtered_resps"}, "prediction", "Cusco"),
        (batch_line(completion()), {}, "prediction", "Lima"),
        (batch_line(completion()), {"prediction": "response"}, "prediction", "Lima"),
        (batch_line(completion()), {}, "token_probs", [0.5]),
        (batch_line(completion()), {}, "confidence", 0.5),
        (completion(), {}, "prediction", "Lima"),
    ],
)
def test_the_advised_flags_help(record, columns, column, expected):
    with pytest.raises(InputError) as refusal:
        read([record], **columns).require(column)
    advised = re.findall(r"--(\w+)-column (?:also takes a path, such as )?([\w.]*\w)", str(refusal.value))
    assert read([record], **dict(advised))[0][column] == expected
