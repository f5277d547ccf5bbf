"""The studies that have no other tests run from a recipe to their results, on a tiny model."""

import json

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.data import Table, write_table
from studies import json_fields
from tests.support.tiny import WORDS, questions, tiny_backbone, tiny_tokenizer

SCHEMA = {"type": "object", "properties": {"w": {"enum": ["ba", "de"]}}, "required": ["w"]}


def run(folder, **recipe):
    tiny_backbone(max_position_embeddings=2048).save_pretrained(folder / "model")
    tiny_tokenizer().save_pretrained(folder / "model")
    run_benchmark(recipe, out=folder / "out", data_dir=folder)
    return json.loads((folder / "out" / "results.json").read_text())


def test_json_fields(tmp_path, monkeypatch):
    rows = [{"id": i, "context": text, "fields": {"w": ["ba", "de"][i % 2]}} for i, text in enumerate(questions(24))]
    write_table(rows, tmp_path / "rows.jsonl")
    monkeypatch.setattr(json_fields, "mixed_sample", lambda _: Table({**row, "schema": SCHEMA} for row in rows))
    sets = {"words": {"file": "rows.jsonl", "rows": 24, "schema": SCHEMA}}
    *scores, valid, _ = run(tmp_path, study="json_fields", model=tmp_path / "model", sets=sets, timed_rows=1)
    assert [(record["judged"], record["n"]) for record in scores] == [("fields", 24)] * 3 + [("replies", 24)] * 3
    assert valid == {"replies": 24, "not_cut": 24, "valid": 24}


def test_worked_solutions(tmp_path):
    rows = [
        {"id": i, "group": i, "generator": "g", "question": text, "answers": ["1"], "correct": i % 2 == 1}
        | {"prediction": f"{WORDS[i]}. The answer is {i % 2}."}
        for i, text in enumerate(questions(24))
    ]
    write_table(rows, tmp_path / "rows.jsonl")
    models = dict.fromkeys(["reader", "writer"], tmp_path / "model")
    sets = {name: {"file": "rows.jsonl", "rows": 24} for name in "ab"}
    found = run(tmp_path, study="worked_solutions", solutions="rows.jsonl", questions=24, sets=sets, folds=2, **models)
    assert [record["set"] for record in found] == ["all"] * 2 + ["g"] * 2 + ["a"] * 3 + ["b"] * 3
    assert {(record["n"], record["accuracy"]) for record in found} == {(24, 0.5)}


def test_the_gateways_ranking(tmp_path):
    write_table(
        [{"question": text, "answers": WORDS if i % 2 else ["zebra"]} for i, text in enumerate(questions(60))],
        tmp_path / "rows.jsonl",
    )
    (found,) = run(tmp_path, study="gateway", part="ranking", model=tmp_path / "model", sets={"a": "rows.jsonl"})
    assert found["rows"] == 60
    assert {"likelihood", "token_probs", "top_probs", "local"} < found.keys()


def test_the_gateways_overhead(tmp_path):
    sizes = {"lone_requests": 2, "clients": 2, "requests_per_client": 2}
    (found,) = run(tmp_path, study="gateway", part="overhead", **sizes)
    assert (found["reads"], found["tokens"]) == ("top_probs", 8)
