import json
import random

import pytest

from rapcal_hf.data import write_table
from studies import teachers
from tests.support.tiny import questions


def test_a_teacher_that_is_always_right_is_worth_the_labels(tmp_path):
    draw = random.Random(0)
    for name in ("one", "two"):
        rows = []
        for group, question in enumerate(questions(120)):
            right, asked = draw.random() < 0.4, {"group": group, "question": question, "logprob": -draw.random() / 10}
            rows.append({**asked, "generator": "big", "prediction": "Lima", "correct": True})
            rows.append({**asked, "generator": "small", "prediction": "Lima" if right else "Bern", "correct": right})
        write_table(rows, tmp_path / f"{name}.jsonl")
    recipe = {"student": "unused", "api_models": {"sets": ["one.jsonl", "two.jsonl"], "teacher": "big"}}
    table = teachers.run(recipe, data_dir=tmp_path, out=tmp_path, cache_dir=tmp_path / "cache")
    records = json.loads((tmp_path / "results.json").read_text())
    brier = {record["method"]: record["brier"] for record in records if record["target"] == "two"}
    assert {(record["model"], record["rows"], record["test_rows"]) for record in records} == {("small", 60, 60)}
    assert brier["teacher alone"] == pytest.approx(brier["fitted on the same rows' labels"], abs=0.005)
    assert brier["teacher alone"] < brier["the model's own probability"] - 0.1
    assert "| 100% [100%, 100%] |" in table
