import json

import pytest

from rapcal_hf.data import Table, write_table
from rapcal_hf.errors import InputError
from studies import choice
from tests.support.toy_classifier import CLASSES, toy_rows, toy_scorer


class ToyModel:
    def __init__(self, *_):
        self.scorer, self.backend = toy_scorer, toy_scorer().backend


def test_every_row_is_scored_once_by_heads_that_did_not_learn_from_it():
    read = choice.OptionRows(Table(toy_rows(50)), [None] * 50)

    def method(rows, test):
        assert len(rows) == 30
        assert not any(row in rows.table.rows for row in test.table)
        return test.table.rows

    assert choice._scored_once(method, read, 30) == read.table.rows


def test_the_study_compares_the_methods(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "CachedModel", ToyModel)
    monkeypatch.setattr(choice, "mixed_sample", lambda _: Table(toy_rows(30, start=500)))
    monkeypatch.setattr(choice, "_SET_DRAWS", 2)
    texts = [{"text": row["question"], "label": CLASSES.index(row["answers"][0])} for row in toy_rows(90)]
    write_table(texts, tmp_path / "fruit.jsonl")
    config = {
        "model": "toy",
        "learn_from": 40,
        "sets": {"fruit": {"file": "fruit.jsonl", "rows": 80, "classes": CLASSES}},
    }
    assert "| fruit (80) |" in choice.run(config, data_dir=tmp_path, out=tmp_path, cache_dir=tmp_path)
    found = {record["method"]: record for record in json.loads((tmp_path / "results.json").read_text())}
    assert found["calibrate"]["accuracy"] > found["plain reading"]["accuracy"] == found["temperature"]["accuracy"]
    assert found["default"]["log_loss"] < found["temperature"]["log_loss"]
    with pytest.raises(InputError, match="Lower `learn_from`"):
        choice.run({**config, "learn_from": 80}, data_dir=tmp_path, out=tmp_path, cache_dir=tmp_path)
