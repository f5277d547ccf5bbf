import json

import numpy as np
import pytest

from rapcal_hf.data import Table, write_table
from studies import chat
from studies.chat import within_generators
from studies.chat.scores import _drawn


def test_a_score_that_only_knows_the_generator_is_chance_within_generators():
    rows = [{"generator": name} for name in "aaabbb"]
    correct = np.array([True, True, False, True, False, False])
    assert within_generators(np.array([0.9, 0.9, 0.9, 0.1, 0.1, 0.1]), correct, rows) == 0.5


def test_a_sample_takes_whole_groups_and_begins_a_larger_one():
    rows = Table([{"group": index % 5, "id": index} for index in range(15)])
    small, large = (list(_drawn(rows, "group", count)) for count in (2, 4))
    assert (len(small), len(large), large[:6]) == (6, 12, small)


def test_the_study_measures_every_method_on_the_same_sentences(backbone_folder, tmp_path):
    rows = [
        {"id": index, "group": index // 2, "question": f"Q{index}", "prediction": f"Big cat. {second}"}
        | {"context": "Big cat.", "error_spans": [] if index % 2 else [[9, 12]]}
        for index, second in enumerate(["Big dog.", "Cat big."] * 4)
    ]
    write_table([*rows, {**rows[1], "prediction": "I don't know."}], tmp_path / "log.jsonl")
    recipe = {"model": backbone_folder, "folds": 2}
    recipe["sets"] = [{"file": "log.jsonl", "from_bundled": False}]
    chat.run(recipe, data_dir=tmp_path, out=tmp_path, cache_dir=tmp_path / "cache")
    records = json.loads((tmp_path / "results.json").read_text())
    found = {record["method"]: record for record in records if record["unit"] == "sentences"}
    assert {(record["n"], record["accuracy"]) for record in found.values()} == {(16, 0.75)}
    assert {"likelihood", "head, labels"} < found.keys()
    assert (found["word overlap"]["auroc"], found["constant"]["brier"]) == (1, pytest.approx(0.75 * 0.25))
