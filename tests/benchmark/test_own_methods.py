"""A user's method in a benchmark: by name, in a recipe, and as an object."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from rapcal_hf.backends import Decoding
from rapcal_hf.baselines import Likelihood, Method
from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.benchmark.pools import AnsweredPools
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError
from tests.support.heads import fine_tuned
from tests.support.tiny import labelled_rows, tiny_model

MINE = """
from rapcal_hf.baselines import Method

class Level(Method):
    def __init__(self, level=0.25):
        self.level = level

    def score(self, rows, backend):
        return [self.level] * len(rows)

class Idle(Method): ...

class Stranger: ...

def level(rows, level=0.25):
    return [level] * len(rows)

ready, number = Level(0.75), 3
"""


class Level(Method):
    def __init__(self, level=0.25):
        self.level = level

    def score(self, rows, backend):
        return [self.level] * len(rows)


@pytest.fixture
def run(tmp_path, backbone_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(MINE)
    for seed, name in enumerate("abc"):
        write_table([{**row, "answers": ["fi"]} for row in labelled_rows(30, seed)], f"{name}.jsonl")
    recipe = {"models": [backbone_folder], "sources": ["a.jsonl"], "targets": ["b.jsonl"], "n_resamples": 2}

    def records(*methods, plots=False, **changes):
        with monkeypatch.context() as patch:
            if not plots:
                patch.setattr("rapcal_hf.benchmark._run.plots_of", lambda _: {})
            run_benchmark(recipe, out="out", methods=list(methods), **changes)
        return json.loads(Path("out/results.json").read_text())

    yield records
    sys.modules.pop("mine", None)


def levels(records):
    return {record["method"]: round(record["mean_confidence"], 6) for record in records}


def test_the_command_takes_a_class_from_the_working_folder(run, backbone_folder, monkeypatch):
    monkeypatch.setattr("rapcal_hf.benchmark._run.plots_of", lambda _: {})
    flags = "--source a.jsonl --target b.jsonl --methods mine:Level --out out"
    assert main(["benchmark", "--models", backbone_folder, *flags.split()]) == 0
    found = levels(json.loads(Path("out/results.json").read_text()))
    assert found == {"mine:Level": 0.25}


def test_a_fine_tuned_lora_is_a_model_of_its_own(run, backbone_folder):
    fine_tuned(backbone_folder)[0].save_pretrained("my-lora")
    base, tuned = run("likelihood", models=[backbone_folder, "my-lora"])
    assert base["mean_confidence"] != tuned["mean_confidence"]


def test_a_recipe_gives_settings_and_sweeps(run):
    swept = {"method": "mine:Level", "sweep": {"level": [0.1, 0.2]}}
    found = run(swept, {"method": "mine:level", "level": 0.3}, {"method": "mine:ready", "name": "low", "level": 0.4})
    assert levels(found) == {"mine:Level, level 0.1": 0.1, "mine:Level, level 0.2": 0.2, "mine:level": 0.3, "low": 0.4}


def test_edited_code_and_changed_settings_are_run_again(run):
    run("mine:Level", {"method": Level(0.1), "name": "object"})
    Path("mine.py").write_text(MINE.replace("level] *", "level * 2] *"))
    del sys.modules["mine"]
    found = run("mine:Level", {"method": Level(0.2), "name": "object"})
    assert levels(found) == {"mine:Level": 0.5, "object": 0.2}


def test_objects_are_named_and_their_names_stay_text(run):
    odd = {"method": Level, "name": "$\\no$ |\n<b>", "sweep": {"level": [0.5]}}
    found = run(Level, Level(0.5), lambda rows: np.ones(len(rows)), odd, plots=True)
    names = ["Level", "Level(level=0.5)", "<lambda>", "$\\no$ | <b>, level 0.5"]
    assert levels(found) == dict(zip(names, [0.25, 0.5, 1, 0.5], strict=True))
    assert r"| $\no$ \| \<b>, level 0.5 |" in Path("out/tables.md").read_text()


def test_a_heads_scorer_gives_what_its_model_does(run):
    model = tiny_model()
    scorer, function = run(model.scorer, model.score)
    assert scorer["brier"] == pytest.approx(function["brier"])


def test_each_case_gets_a_fresh_instance_and_only_the_sources_labels(run):
    seen = []

    class Prying:
        def adapt(self, rows, backend):
            self.log.append({"correct", "answers"} & set(rows.columns))

    class Greedy(Prying, Method):
        def __init__(self, log, seed=9):
            self.log, self.seed = log, seed

        def fit(self, rows, backend):
            self.log.append(len([row.pop("correct") for row in rows]))

        def score(self, rows, backend):
            seen.append((self.seed, *self.log, {"correct", "answers"} & set(rows.columns)))
            return [0.5] * len(rows)

    given = Greedy([])
    found = run(given, "platt", targets=["b.jsonl", "c.jsonl"], seeds=[1])
    assert seen == [(1, 18, set(), set())] * 2
    assert vars(given) == {"log": [], "seed": 9}
    assert [record for record in found if "refusal" in record] == []
    rows, model = labelled_rows(10), tiny_model()
    given.fit(rows, model).adapt(rows, model).score(rows, model)
    assert seen[-1] == (9, 10, set(), set())


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        ({"Correct Answer": "fi"}, {}),
        ({"answer": {"value": "fi", "aliases": ["fi"]}}, {}),
        ({"answers": ["1 + 1 = 2\n#### 2"]}, {}),
        ({"Gold": "fi", "judge": {"ok": True}, "correct": False}, {"answers": "Gold", "correct": "judge.ok"}),
    ],
)
def test_a_method_gets_a_files_own_columns_but_not_those_that_gave_the_labels(tmp_path, labels, columns):
    rows = [{"question": f"{n}?", "prediction": "fi", "hint": n, **labels} for n in range(10)]
    write_table(rows, tmp_path / "b.jsonl")
    sets = {"b": {"data": "b.jsonl", "columns": columns}}
    recipe = Recipe.read({"models": ["m"], "sources": ["b"], "targets": ["b"], "sets": sets, "methods": [Level]})
    pool = AnsweredPools(recipe, tmp_path, tmp_path).pool("b")
    assert set(pool.columns) - {"correct"} == {"question", "prediction", "hint", "answers"}


def test_the_backend_offers_what_the_guide_lists(run):
    class Reading(Method):
        def score(self, rows, backend):
            assert [len(own) for own in backend.sample(rows[:1], 2, Decoding(temperature=1.0, max_new_tokens=1))] == [
                2
            ]
            found = [trace.likelihood for trace in backend.read(rows)]
            assert backend.per_row(rows, lambda part: backend.model.score(part)) == pytest.approx(found, rel=1e-4)
            return found

    built_in, own = run(Likelihood, Reading)
    assert own["brier"] == pytest.approx(built_in["brier"])


def test_a_faulty_method_is_reported_and_the_others_keep_their_results(run):
    faults = {
        "SystemExit: 3": lambda rows: sys.exit(3),
        "KeyError: 'correct'": lambda rows: [row["correct"] for row in rows],
        "returned 11 values instead of 12": lambda rows: [0.5] * 11,
        "Level returned 50, which is not a probability": Level(50),
    }
    *faulty, sound = run(*({"method": method, "name": why} for why, method in faults.items()), Level)
    assert [record["method"] for record in faulty if record["method"] in record["refusal"]] == list(faults)
    assert sound["mean_confidence"] == 0.25
    assert "nan" not in Path("out/tables.md").read_text()


def test_rows_without_a_score_are_counted_once(run):
    class Unsure(Method):
        def score(self, rows, backend):
            return [None, np.nan, *[0.5] * (len(rows) - 2)]

    class Halved(Unsure):
        def score(self, rows, backend):
            return super().score(rows, backend) / 2

    assert [record["failures"] for record in run(Unsure, Halved)] == [2, 2]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("absent:Level", "import the method `absent:Level`: ModuleNotFoundError"),
        ("mine:Levle", "has no attribute 'Levle'"),
        ("broken:Level", "import the method `broken:Level`: ZeroDivisionError"),
        ("leaving:Level", "import the method `leaving:Level`: SystemExit"),
        ("mine.Level", "Unknown method 'mine.Level'.*module:Class"),
        *[(f"mine:{name}", f"'mine:{name}'.*Method that defines `score`") for name in ("Idle", "Stranger", "number")],
        ({"method": "mine:Level", "depth": 2}, "'mine:Level'.*'depth'"),
        ({"method": "mine:level", "depth": 2}, "'mine:level'.*'depth'"),
        (lambda rows, backend: [], "missing a required argument: 'backend'"),
        (type("Hiding", (Level,), {"__init__": lambda self, level=1: None})(), "no attribute 'level'"),
    ],
)
def test_a_method_that_cannot_be_created_is_refused_before_any_model_loads(run, method, message):
    Path("broken.py").write_text("1 / 0")
    Path("leaving.py").write_text("raise SystemExit(0)")
    with pytest.raises(InputError, match=message):
        run(method, models=["no such model"])


def summary_of(method):
    line = next(line for line in Path("out/tables.md").read_text().splitlines() if line.startswith(f"| {method} |"))
    return np.array(re.findall(r"(\S+) \[(\S+), (\S+)\]", line), float)


def test_a_groups_means_have_intervals_over_the_test_rows(run):
    for seed, name in enumerate("bc"):
        write_table(labelled_rows(500, seed), f"{name}.jsonl")
    found = run(Level(0), Level(1), targets=["b.jsonl", "c.jsonl"], n_resamples=200)
    accuracy = np.array([record["accuracy"] for record in found[::2]])
    margin = 196 * np.sqrt((accuracy * (1 - accuracy) / found[0]["n"]).sum()) / 2
    _, brier, auroc, _, change, _ = summary_of("Level(level=1)")
    mean = 100 * (1 - accuracy.mean())
    assert brier == pytest.approx([mean, mean - margin, mean + margin], abs=1)
    assert change == pytest.approx(2 * brier - 100, abs=0.2)
    assert auroc.tolist() == [50] * 3


def test_a_difference_leaves_out_the_shifts_where_either_method_could_not_run(run):
    def picky(rows):
        return [0.25] * len(rows) if rows.source.endswith("b.jsonl") else []

    run(Level, picky, targets=["b.jsonl", "c.jsonl"])
    assert summary_of("picky")[3:].tolist() == [[0, 0, 0]] * 3
