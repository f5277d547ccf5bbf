"""A study that runs again into the same folder follows what has changed."""

import shutil

import pytest

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.benchmark.parts import Parts
from rapcal_hf.data import Table, write_table
from studies import monitor
from studies.gateway import ranking
from tests.support.tiny import SHORT_PROMPT, labelled_rows, questions
from tests.support.weights import change_weights


@pytest.mark.parametrize("change", ["data", "model", "code"])
def test_the_monitor_study_follows_a_change(tmp_path, backbone_folder, monkeypatch, change):
    def results():
        sizes = {"train_rows": 30, "test_rows": 12, "log_rows": 10, "n_logs": 1, "labels": [5]}
        recipe = {"study": "monitor", "model": str(model), "sets": {"a": "a.jsonl", "b": "b.jsonl"}, **sizes}
        run_benchmark(recipe, out=tmp_path / "out", data_dir=tmp_path, prompt=SHORT_PROMPT)
        return (tmp_path / "out" / "results.json").read_text()

    model = shutil.copytree(backbone_folder, tmp_path / "model")
    for seed, name in enumerate("ab"):
        write_table(labelled_rows(42, seed), tmp_path / f"{name}.jsonl")
    before = results()
    if change == "data":
        write_table(labelled_rows(42, seed=3), tmp_path / "b.jsonl")
    elif change == "model":
        change_weights(model)
    else:
        monkeypatch.setattr(monitor, "_LABEL_DRAWS", 3)
    assert results() != before


def test_a_studys_finished_parts_are_kept_for_the_next_run(tmp_path):
    for _ in range(2):
        with Parts(tmp_path, monitor._trials) as parts:
            assert parts.get("inputs", lambda: [{"run": len(list(tmp_path.rglob("*.jsonl")))}]) == [{"run": 0}]
        assert any(tmp_path.rglob("*.jsonl"))


def test_the_teachers_study_follows_its_data(tmp_path):
    def results(every):
        for name in ("one", "two"):
            rows = []
            for group, question in enumerate(questions(40)):
                right, asked = group % every == 0, {"group": group, "question": question, "logprob": -group / 50}
                rows.append({**asked, "generator": "big", "prediction": "Lima", "correct": True})
                rows.append({**asked, "generator": "small", "prediction": "Lima" if right else "X", "correct": right})
            write_table(rows, tmp_path / f"{name}.jsonl")
        api = {"sets": ["one.jsonl", "two.jsonl"], "teacher": "big"}
        recipe = {"study": "teachers", "student": "unused", "api_models": api}
        return run_benchmark(recipe, out=tmp_path / "out", data_dir=tmp_path)

    assert results(2) != results(3)


def test_a_servers_answers_are_kept_for_their_questions_and_graded_anew(tmp_path, monkeypatch):
    asked = []

    def answer(rows, out, **_):
        asked.append(rows[0]["question"])
        write_table([{**row, "prediction": "Lima", "correct": True} for row in rows], out)

    def is_right(question, gold):
        rows = Table([{"question": question, "answers": [gold]}])
        return ranking._answers_of(ranking._Server(base_url="unused", sets=[]), "m", "set", rows, tmp_path)[0][
            "correct"
        ]

    monkeypatch.setattr(ranking, "answer", answer)
    answer([{"question": "Peru?"}], tmp_path / "set-1000.jsonl")  # As the first release named it.
    assert [is_right("Peru?", "Lima"), is_right("Peru?", "Cusco"), is_right("Chile?", "Lima")] == [True, False, True]
    assert asked == ["Peru?", "Chile?"]
