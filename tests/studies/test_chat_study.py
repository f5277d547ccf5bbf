import json

import numpy as np
import pytest

from rapcal_hf.data import Table, write_table
from rapcal_hf.grading.nli import NLIJudge
from rapcal_hf.teachers import NLITeacher
from studies import chat
from studies._cached_model import CachedModel
from studies.chat import _within_generators
from studies.chat.scores import CachedNLI, _drawn
from tests.grading.test_nli import save_judge


def test_a_score_that_only_knows_the_generator_is_chance_within_generators():
    rows = [{"generator": name} for name in "aaabbb"]
    correct = np.array([True, True, False, True, False, False])
    assert _within_generators(np.array([0.9, 0.9, 0.9, 0.1, 0.1, 0.1]), correct, rows) == 0.5


def test_a_sample_takes_whole_groups_and_begins_a_larger_one():
    rows = Table([{"group": index % 5, "id": index} for index in range(15)])
    small, large = (list(_drawn(rows, "group", count)) for count in (2, 4))
    assert (len(small), len(large), large[:6]) == (6, 12, small)


def test_the_teachers_outcomes_follow_its_code_and_the_given_spans(backbone_folder, tmp_path, monkeypatch):
    def support(**columns):
        row = {"question": "Q", "context": "Big cat.", "prediction": "Big cat. Big dog.", **columns}
        ((_, outcome),) = CachedNLI(judge, model).ask(Table([row]))
        return outcome["support"]

    judge = save_judge(tmp_path / "judge", ["neutral", "entailment"], "neutral")
    model = CachedModel(backbone_folder, "chat", tmp_path / "cache")
    before = support()
    assert (len(before), len(support(spans=[{"start": 0, "end": 17}]))) == (2, 1)
    claims = NLITeacher._claims
    monkeypatch.setattr(NLITeacher, "_claims", lambda *given: [c._replace(is_denied=True) for c in claims(*given)])
    monkeypatch.setattr(NLIJudge, "entails", None)
    assert support() == pytest.approx([1 - value for value in before])


def test_the_study_measures_every_method_on_the_same_sentences(backbone_folder, tmp_path):
    rows = [
        {"id": index, "group": index // 2, "question": f"Q{index}", "prediction": f"Big cat. {second}"}
        | {"context": "Big cat.", "error_spans": [] if index % 2 else [[9, 12]]}
        for index, second in enumerate(["Big dog.", "Cat big."] * 4)
    ]
    write_table([*rows, {**rows[1], "prediction": "I don't know."}], tmp_path / "log.jsonl")
    judge = save_judge(tmp_path / "judge", ["neutral", "entailment"], "neutral")
    recipe = {"model": backbone_folder, "nli": judge, "folds": 2}
    recipe["sets"] = [{"file": "log.jsonl", "taught_replies": 8, "from_bundled": False}]
    chat.run(recipe, data_dir=tmp_path, out=tmp_path, cache_dir=tmp_path / "cache")
    records = json.loads((tmp_path / "results.json").read_text())
    found = {record["method"]: record for record in records if record["unit"] == "sentences"}
    assert {(record["n"], record["accuracy"]) for record in found.values()} == {(16, 0.75)}
    assert {"likelihood", "head, nli", "head, labels"} < found.keys()
    assert (found["word overlap"]["auroc"], found["constant"]["brier"]) == (1, pytest.approx(0.75 * 0.25))
