import json
from pathlib import Path

import datasets
import pytest
import yaml

from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.baselines import Method
from rapcal_hf.benchmark import run_benchmark, runner
from rapcal_hf.benchmark.plots import plots_of
from rapcal_hf.benchmark.pools import AnsweredPools, draw_pool
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.data.sample import SAMPLE_NAMES, mixed_sample
from rapcal_hf.errors import InputError
from tests.support.tiny import SHORT_PROMPT, WORDS, labelled_rows, questions, save_backbone

RECIPES = sorted(Path(__file__).parents[2].glob("recipes/benchmarks/*.yaml"))
COMPARISONS = [path for path in RECIPES if "study" not in yaml.safe_load(path.read_text())]


@pytest.fixture
def recipe(tmp_path, backbone_folder):
    for seed, name in enumerate(("a", "b")):
        write_table([{"question": q, "answers": WORDS[:30]} for q in questions(50, seed)], tmp_path / f"{name}.jsonl")
    return {
        "models": [backbone_folder],
        "sources": [str(tmp_path / "a.jsonl")],
        "targets": [str(tmp_path / "b.jsonl")],
        "methods": ["likelihood", "rapcal", {"method": "recalibrated", "sweep": {"labels": [8, 16]}}],
        "prompt": {**SHORT_PROMPT, "max_new_tokens": 1},
        "n_resamples": 10,
    }


@pytest.fixture
def without_plots(monkeypatch):
    monkeypatch.setattr("rapcal_hf.benchmark._run.plots_of", lambda _: {})


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_a_stopped_run_resumes_to_the_same_result(tmp_path, recipe, monkeypatch, without_plots):
    run_benchmark(recipe, out=tmp_path / "whole")
    score, scored = runner._score, []

    def stopping(*arguments):
        scored.append(1)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(runner, "_score", stopping)
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(recipe, out=tmp_path / "stopped")
    monkeypatch.delattr(LocalBackend, "write")
    monkeypatch.delattr(LocalBackend, "read")
    run_benchmark(recipe, out=tmp_path / "stopped")
    assert results(tmp_path / "stopped") == results(tmp_path / "whole")
    assert len(scored) == 5


def test_another_prompt_is_not_served_from_the_cache(tmp_path, recipe, without_plots):
    found = []
    for instruction in ("Be brief.", "Go on."):
        prompt = {**recipe["prompt"], "instruction": instruction}
        run_benchmark(recipe, out=tmp_path / "out", methods=["likelihood"], prompt=prompt)
        found.append(results(tmp_path / "out")[0]["brier"])
    assert found[0] != found[1]


def test_the_bundled_source_has_rows_of_every_set_and_is_used_whole(tmp_path, recipe):
    pools = AnsweredPools(Recipe.read({**recipe, "sources": ["bundled"], "limit": 22}), tmp_path, tmp_path)
    rows = pools.source_rows("bundled", str(recipe["models"][0]), seed=1)
    assert [row["id"] for row in rows] == [row["id"] for row in mixed_sample(SAMPLE_NAMES, 22)]
    assert len(rows.sources) == len(SAMPLE_NAMES)


def test_label_free_methods_are_never_handed_target_labels(tmp_path, recipe, monkeypatch, without_plots):
    columns = set()
    for step in ("adapt", "score"):

        def spying(self, rows, model, original=getattr(Method, step)):  # noqa: B008
            columns.update(rows.columns)
            return original(self, rows, model)

        monkeypatch.setattr(Method, step, spying)
    pair = {"source": save_backbone(tmp_path / "other", "gpt2"), "target": recipe["models"][0]}
    methods = ["platt", "rapcal_source", "target_em", "random_rank"]
    run_benchmark(recipe, out=tmp_path / "out", models=[pair], methods=methods)
    assert "prediction" in columns
    assert not columns & {"correct", "answers"}


def test_a_method_that_cannot_be_fitted_is_reported_and_the_others_run(tmp_path, recipe):
    write_table([{**row, "correct": False} for row in labelled_rows(20)], tmp_path / "wrong.csv")
    tables = run_benchmark(
        recipe, out=tmp_path / "out", sources=[str(tmp_path / "wrong.csv")], methods=["likelihood", "rapcal"]
    )
    likelihood, rapcal = results(tmp_path / "out")
    assert (likelihood["n"], rapcal["ece"]) == (20, None)
    assert "one class" in rapcal["refusal"]
    assert "rapcal could not run on wrong.csv to b.jsonl" in tables


def test_flags_run_a_comparison_on_a_users_labelled_answers(tmp_path, backbone_folder, capsys):
    for seed, name in enumerate("ab"):
        write_table(labelled_rows(60, seed), tmp_path / f"{name}.csv")
    flags = f"--source {tmp_path}/a.csv --target {tmp_path}/b.csv --methods likelihood platt --limit 50"
    assert main(["benchmark", "--models", backbone_folder, *flags.split(), "--out", str(tmp_path / "out")]) == 0
    likelihood, platt = results(tmp_path / "out")
    assert {"model", "source", "target", "method", "seed", "ece", "brier", "auroc"} <= platt.keys()
    change, low, high = platt["differences"]["brier"]
    assert (platt["n"], change) == (20, pytest.approx(platt["brier"] - likelihood["brier"]))
    assert low < change < high
    assert f"] | {100 * platt['brier']:.1f} [" in capsys.readouterr().out.partition("| platt |")[2].splitlines()[0]
    assert (tmp_path / "out" / "reliability.png").read_bytes().startswith(b"\x89PNG")


def test_the_papers_own_recipe_runs_with_tiny_models(tmp_path, recipe, tiny_encoder, monkeypatch, without_plots):
    layouts = {
        ("allenai/sciq", None): lambda gold: {"correct_answer": gold[0], "distractor1": gold[1]},
        ("mandarjoshi/trivia_qa", "rc.nocontext"): lambda gold: {"answer": {"value": gold[0], "aliases": gold}},
    }

    def load_dataset(name, config, **_):
        rows = [{"question": q, **layouts[name, config](WORDS[:30])} for q in questions(36, len(name))]
        return datasets.DatasetDict(dict.fromkeys(("train", "validation"), datasets.Dataset.from_list(rows)))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    paper = yaml.safe_load(RECIPES[0].with_name("paper_original.yaml").read_text())
    for method in paper["methods"]:
        if "encoder" in method:
            method.update(encoder=tiny_encoder, embedder=tiny_encoder)
    pair = {"source": recipe["models"][0], "target": save_backbone(tmp_path / "phi", "phi3")}
    small = {"models": [pair], "sources": ["triviaqa"], "targets": ["sciq"], "prompt": recipe["prompt"]}
    run_benchmark(paper, out=tmp_path / "out", n_resamples=10, **small)
    cells = {cell["method"]: cell for cell in results(tmp_path / "out")}
    assert list(cells) == [spec.name for spec in Recipe.read(paper).specs]
    assert [name for name, cell in cells.items() if cell.get("refusal")] == []
    assert [name for name, cell in cells.items() if cell["failures"]] == ["verbalised"]
    # An ablation whose setting was ignored would repeat the figure of the method that it is set against.
    ablations = ["full", "self-learning", "target EM", "without source confidence", "random rank", "generalisation"]
    assert len({cells[name]["brier"] for name in [*ablations, "without EM"]}) == 7


def test_one_question_about_many_contexts_is_many_questions():
    rows = [{"question": "What is the total?", "context": f"Tea: {price}"} for price in (1, 2, 3, 3)]
    assert sorted(draw_pool(rows, 10)) == [0, 1, 2]


@pytest.mark.parametrize("path", COMPARISONS, ids=lambda path: path.stem)
def test_every_recipe_is_valid(path):
    assert Recipe.read(yaml.safe_load(path.read_text())).shifts()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": ["magic"]}, "Unknown method 'magic'"),
        ({"methods": [{"method": "platt", "depth": 2}]}, "depth"),
        ({"methods": [{"method": "platt", "sweep": {"ace": True}}]}, "`methods.0.sweep.ace` to be a list of one or"),
        ({"methods": [{"method": "platt", "sweep": {"ace": [1], "seed": [1]}}]}, "`methods.0.sweep` cannot be"),
        ({"methods": ["platt", "platt"]}, "Two methods have the same name"),
        ({"models": [{"source": "a"}]}, "lacks `models.0.target`"),
        ({"prompt": {"shots": 2}}, "unknown key 'prompt.shots'"),
        ({"prompt": {"template": "Answer:"}}, "^The template must contain"),
        ({"seed": 1}, "unknown key 'seed'"),
        ({"train_rows": "many"}, "`train_rows` cannot be 'many'"),
        ({"sets": {"b": {"file": "b.jsonl"}}, "targets": ["b"]}, "The set 'b' takes `data`"),
        ({"targets": ["missing.csv"]}, "missing.csv"),
    ],
)
def test_a_bad_recipe_is_refused_by_name(tmp_path, recipe, change, message):
    with pytest.raises(InputError, match=message):
        run_benchmark(recipe, out=tmp_path / "out", **change)


def test_rows_that_cannot_be_graded_are_left_out_and_counted(tmp_path, recipe, without_plots, caplog):
    said = ["1000", "7", "1.000"]
    rows = [{"question": f"{n} * 2 = ?", "prediction": said[n % 3], "answers": ["1000"]} for n in range(60)]
    write_table(rows, tmp_path / "b.jsonl")
    run_benchmark(out=tmp_path / "out", **{**recipe, "methods": ["likelihood"]})
    (record,) = results(tmp_path / "out")
    assert 0 < record["n"] < 24
    assert "rows ungraded" in caplog.text


def test_two_sweeps_of_one_method_each_get_a_plot():
    methods = [{"method": "platt", "sweep": {setting: [False, True]}} for setting in ("ace", "extrapolate")]
    recipe = Recipe.read({"models": ["small"], "sources": ["a"], "targets": ["b"], "methods": methods})
    assert list(plots_of(recipe))[2:] == ["sweep_platt.png", "sweep_platt_2.png"]
