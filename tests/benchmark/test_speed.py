"""The speed study measures the same work on both sides. No test here depends on a time."""

import json

import pytest

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.benchmark.studies.speed import hardware, timing
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError
from tests.support.tiny import SHORT_PROMPT, WORDS, questions, tiny_model


@pytest.fixture
def recipe(tmp_path, backbone_folder):
    write_table([{"question": q, "answers": WORDS[:30]} for q in questions(50)], tmp_path / "rows.jsonl")
    return {
        "study": "speed",
        "model": backbone_folder,
        "model_options": {**SHORT_PROMPT, "max_new_tokens": 1},
        **dict.fromkeys(("source", "target"), str(tmp_path / "rows.jsonl")),
        **{"rows": 8, "training_rows": 40, "evaluate_rows": 200, "rounds": 1},
    }


def test_both_sides_give_the_same_results_and_a_finished_part_is_kept(tmp_path, recipe):
    parts = ["shared_prefix", "longer_call", "no_prefix", "frozen_training", "lora_step", "evaluate"]
    tables = run_benchmark(recipe, out=tmp_path / "out", parts=parts)
    found = {record["what"]: record for record in json.loads((tmp_path / "out" / "results.json").read_text())}
    assert {record["part"] for record in found.values()} == set(parts)
    assert found["answers that are generate's"]["median"] == 100
    assert found["largest change of a confidence"]["met"]
    assert found["the difference of their losses"]["met"]
    assert run_benchmark(recipe, out=tmp_path / "out", parts=parts) == tables


def test_the_order_alternates():
    calls = []
    _, results = timing.alternate({name: lambda name=name: calls.append(name) or name for name in "abc"}, 3)
    assert "".join(calls) == "abccbaabc"
    assert results["c"] == ["c"] * 3


def test_a_goal_is_judged_by_the_median():
    assert "| gain | 4 times | 3 to 9 | at least 5 times | no |" in timing.tables(
        [timing.figure("gain", [9, 3, 4], "times", ("at least", 5))]
    )


def test_the_bound_counts_no_prefix_and_logits_only_for_the_answer():
    model = tiny_model()
    one, two = (hardware.needed_operations(model, asked, ["fi"] * len(asked)) for asked in (["ba"], ["ba", "ba"]))
    # The second row adds its last prompt token and one answer token, and needs logits at both.
    in_layers, in_output = 3 * (2 * 32 * 32 + 2 * 32 * 16 + 3 * 32 * 48), 32 * len(model.tokenizer)
    assert two - one == 2 * 2 * (in_layers + in_output)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"parts": ["all"]}, "Unknown part"), ({"polygraph_python": "nowhere"}, "no such"), ({"rows": 99}, "needs 99")],
)
def test_a_bad_recipe_is_refused(tmp_path, recipe, change, message):
    with pytest.raises(InputError, match=message):
        run_benchmark(recipe, out=tmp_path / "out", **change)
