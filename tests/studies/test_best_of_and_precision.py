import json
from functools import partial

import pytest

from rapcal_hf.data import write_table
from studies import best_of, precision
from tests.support.tiny import WORDS, questions, tiny_backbone, tiny_tokenizer


@pytest.fixture
def run(tmp_path, monkeypatch):
    tiny_backbone(max_position_embeddings=1024).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    write_table([{"question": question, "answers": WORDS[:30]} for question in questions(24)], tmp_path / "quiz.jsonl")

    def run(study, **config):
        monkeypatch.setattr(study, "calibrate", partial(study.calibrate, bundled_rows=2))
        shorter = partial(study.CachedModel, examples=(), max_new_tokens=1)
        monkeypatch.setattr(study, "CachedModel", shorter)
        config |= {"model": tmp_path / "model", "sets": {"quiz": "quiz.jsonl"}, "test_rows": 6}
        study.run(config, data_dir=tmp_path, out=tmp_path, cache_dir=tmp_path / "cache")
        return json.loads((tmp_path / "results.json").read_text())

    return run


def test_every_way_of_answering_gets_the_same_questions_and_its_replies_are_counted(run):
    found = {record["way"]: record for record in run(best_of, best_of=2, min_confidence=0, train_rows=18)}
    assert [len(record["correct"]) for record in found.values()] == [6] * 8
    assert [found[way]["replies"] for way in ("greedy", "majority", "best, head from samples")] == [1, 2, 2]
    # Of two replies, the greedy one has the majority.
    assert found["majority"]["correct"] == found["greedy"]["correct"]
    assert found["early, head from samples"]["replies"] < 2


def test_each_precision_is_compared_with_float32(run):
    exact, *others = run(precision, precisions=["bfloat16"])
    assert (exact["same answers"], exact["Brier score"]) == ("100.0", "+0.00 (0.00 to 0.00)")
    assert [(record["learned in"], record["runs in"]) for record in others] == [
        ("bfloat16",) * 2,
        ("float32", "bfloat16"),
    ]
