import json

import pytest

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.data import write_table
from tests.support.tiny import SHORT_PROMPT, labelled_rows


def test_a_cascade_whose_small_model_knows_its_errors_loses_nothing(tmp_path):
    models = {
        "knowing": lambda n: (n % 5 > 0, -3.0 * (n % 5 == 0) - n / 1000, 1),
        "guessing": lambda n: (n % 5 > 0, -n / 1000, 1),
        "large": lambda n: (True, None, 10),
    }
    rows = [
        {"question": f"Q{n}?", "generator": name, **dict(zip(("correct", "logprob", "usd"), answer(n), strict=True))}
        for n in range(200)
        for name, answer in models.items()
    ]
    write_table(rows, tmp_path / "set.jsonl")
    run_benchmark(
        {"study": "cascade", "sets": {"set": "set.jsonl"}, "n_splits": 10}, out=tmp_path / "out", data_dir=tmp_path
    )
    records = json.loads((tmp_path / "out" / "results.json").read_text())
    found = {record["small"]: record for record in records if record["aim"] == "max_cost"}
    assert found["knowing"]["gain"] == found["chosen on the first half"]["gain"] == 0
    assert found["guessing"]["gain"] == pytest.approx(-0.2 * 0.65, abs=0.03)
    assert 0.4 < found["knowing"]["cost"] < 0.5


def test_the_monitor_study_tells_its_own_set_from_another(tmp_path, backbone_folder):
    for name, opening in ("plain", ""), ("polite", "If you would be so kind: "):
        rows = [{**row, "question": f"{opening}{row['question']} {i}"} for i, row in enumerate(labelled_rows(70))]
        write_table(rows, tmp_path / f"{name}.jsonl")
    recipe = {
        "study": "monitor",
        "model": str(backbone_folder),
        "sets": {name: f"{name}.jsonl" for name in ("plain", "polite")},
    }
    sizes = {"train_rows": 40, "test_rows": 30, "log_rows": 25, "n_logs": 1, "labels": [10]}
    tables = run_benchmark(recipe, out=tmp_path / "out", data_dir=tmp_path, **sizes, prompt=SHORT_PROMPT)
    assert "| the same domain | 0 of 2 | 0 of 2 |" in tables
    assert "| another domain | 2 of 2 | 2 of 2 |" in tables
