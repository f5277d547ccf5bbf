import json
from functools import partial

from rapcal_hf.data import write_table
from studies import calibrate as study
from tests.support.tiny import questions, tiny_backbone, tiny_tokenizer


def test_every_case_is_measured_on_the_test_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "calibrate", partial(study.calibrate, bundled_rows=2))
    tiny_backbone(max_position_embeddings=1024).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    write_table([{"question": question, "answers": ["zebra"]} for question in questions(10)], tmp_path / "quiz.jsonl")
    config = {"model": tmp_path / "model", "sets": {"quiz": "quiz.jsonl"}, "cases": [[6, 0], [6, 6]], "test_rows": 4}
    table = study.run(config, data_dir=tmp_path, out=tmp_path, cache_dir=tmp_path / "cache")
    found = {record["case"]: record for record in json.loads((tmp_path / "results.json").read_text())}
    assert list(found) == ["the likelihood", "no data", "6 rows, 0 labels", "6 rows, 6 labels"]
    assert all(record["n"] == 4 and f"| {case} |" in table for case, record in found.items())
    assert found["6 rows, 0 labels"]["ece"] == found["no data"]["ece"]
