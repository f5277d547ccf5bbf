"""The speed study measures the same work on both sides. No test here depends on a time."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError, RapcalError
from studies.speed import hardware, timing
from studies.speed.settings import settings_by_model
from studies.speed.workload import from_cold
from tests.support.tiny import SHORT_PROMPT, WORDS, questions, tiny_model

RECIPES = Path(__file__).parents[2] / "recipes" / "benchmarks"
# Stands in for llama-server: it logs each request beside its weights, and ends every reply at once.
LLAMA_SERVER = """
import json, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

def flag(name):
    return sys.argv[sys.argv.index(name) + 1]

class Handler(BaseHTTPRequestHandler):
    def do_GET(self, body={}):
        count = body.get("n_cmpl", 1)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([{"tokens": []}] * count if count > 1 else {"tokens": []}).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(flag("--model"), "a") as log:
            log.write(json.dumps(body) + "\\n")
        self.do_GET(body)

ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer((flag("--host"), int(flag("--port"))), Handler).serve_forever()
"""


def metrics(out):
    return {record["what"]: record for record in json.loads((out / "results.json").read_text())}


def llama_settings(folder, program):
    (folder / "server").write_text(f"#!{sys.executable}\n{program}")
    (folder / "server").chmod(0o755)
    (folder / "weights").touch()
    return {"llama_server": folder / "server", "gguf": folder / "weights"}


@pytest.fixture
def recipe(tmp_path, backbone_folder):
    write_table([{"question": q, "answers": WORDS[:30]} for q in questions(50)], tmp_path / "rows.jsonl")
    on_passages = [{"question": q, "context": " ".join(WORDS[i % 4 : 9])} for i, q in enumerate(questions(16))]
    write_table(on_passages, tmp_path / "passages.jsonl")
    return {
        "study": "speed",
        "model": backbone_folder,
        "model_options": {**SHORT_PROMPT, "max_new_tokens": 1},
        **{"passages": str(tmp_path / "passages.jsonl"), "passage_rows": 8, "chat_rows": 2, "sample_rows": 2},
        **dict.fromkeys(("source", "target"), str(tmp_path / "rows.jsonl")),
        **{"rows": 8, "training_rows": 40, "evaluate_rows": 200, "rounds": 1},
    }


def test_both_sides_give_the_same_results_and_a_finished_part_is_kept(tmp_path, recipe):
    parts = ["shared_prefix", "head_cost", "longer_call", "no_prefix", "frozen_training", "lora_step", "evaluate"]
    tables = run_benchmark(recipe, out=tmp_path / "out", parts=parts)
    found = metrics(tmp_path / "out")
    assert {record["part"] for record in found.values()} == set(parts)
    assert found["answers that are generate's"]["median"] == 100
    assert found["largest change of a confidence"]["median"] < 1e-4
    assert found["the difference of their losses"]["median"] < 1e-4
    assert run_benchmark(recipe, out=tmp_path / "out", parts=parts) == tables


def test_every_peer_gets_the_same_work(tmp_path, recipe):
    parts = ["short_answers", "passages", "chat", "samples", "long_row", "invariance"]
    changes = {"model_options": SHORT_PROMPT, "long_row_tokens": 400, **llama_settings(tmp_path, LLAMA_SERVER)}
    changes["checkouts"] = {"ours elsewhere": RECIPES.parents[1]}
    tables = run_benchmark(recipe, out=tmp_path / "out", parts=parts, **changes)
    found = metrics(tmp_path / "out")
    same = {what: record["median"] for what, record in found.items() if "replies that are those of" in what}
    assert [share for what, share in same.items() if "generate" in what] == [100] * 6
    assert same["chat replies of 96 tokens: replies that are those of llama.cpp"] == 0
    assert [share for what, share in same.items() if what.endswith("of ours elsewhere")] == [100] * 3
    invariance = [record["median"] for record in found.values() if record["part"] == "invariance"]
    assert invariance == pytest.approx([100, 0, 0], abs=1e-4)
    assert "| work | rows a second | times ours elsewhere | times llama.cpp | times generate_batch |" in tables

    sent = [json.loads(line) for line in (tmp_path / "weights").read_text().splitlines()]
    timed = [body for body in sent if "n_cmpl" in body]
    kinds = [(body["n_cmpl"], body["n_predict"], body["stop"], body["samplers"]) for body in timed]
    short, chat, drawn = (1, 4, ["\n"], ["top_k"]), (1, 96, [], ["top_k"]), (8, 4, ["\n"], ["temperature"])
    assert kinds == [short] * (8 + 8) + [chat] * 2 + [drawn] * 2
    warm_ups = [body["prompt"] for body in sent if "id_slot" in body]
    assert len(warm_ups) == 4
    assert not any(body["prompt"] in warm_ups for body in timed)


def test_a_peer_that_stops_is_reported_with_its_log(tmp_path, recipe):
    broken = llama_settings(tmp_path, "raise SystemExit('no such architecture')")
    with pytest.raises(RapcalError, match="no such architecture"):
        run_benchmark(recipe, out=tmp_path / "out", parts=["samples"], **broken)


def test_a_later_round_runs_as_many_tokens_as_the_first():
    model, tokens = tiny_model(), []
    model.backbone.get_input_embeddings().register_forward_hook(lambda _, ids, __: tokens.append(ids[0].numel()))

    def tokens_run():
        tokens.clear()
        model.answer(questions(6))
        return sum(tokens)

    first, second = timing.alternate({"ours": from_cold(model, tokens_run)}, 2)[1]["ours"]
    assert first == second > tokens_run()


def test_flags_choose_parts_models_and_threads(tmp_path, recipe, backbone_folder):
    per_model = {backbone_folder: {"sample_rows": 1}}
    (tmp_path / "speed.yaml").write_text(yaml.safe_dump({**recipe, "model": "another", "per_model": per_model}))
    flags = f"--config {tmp_path}/speed.yaml --out {tmp_path}/out --models {backbone_folder}"
    assert main(["benchmark", *flags.split(), "--set", "parts=[samples]", "threads=2"]) == 0
    first = next(iter(metrics(tmp_path / "out").values()))
    assert (first["model"], first["threads"], first["part"]) == (backbone_folder, 2, "samples")
    assert first["work"].endswith("(1 rows)")


@pytest.mark.parametrize("name", ["speed", "costs"])
def test_the_recipes_are_valid(name):
    recipe = yaml.safe_load((RECIPES / f"{name}.yaml").read_text())
    assert [settings.model for settings in settings_by_model(recipe)] == recipe["models"]


def test_the_order_alternates():
    calls = []
    _, results = timing.alternate({name: timing.ready(lambda n: calls.append(n) or n, name) for name in "abc"}, 3)
    assert "".join(calls) == "abccbaabc"
    assert results["c"] == ["c"] * 3


def test_a_measurement_shows_its_median_and_range():
    assert "| gain | 4 times | 3 to 9 |" in timing.tables([timing.measurement("gain", [9, 3, 4], "times")])


def test_the_bound_counts_no_prefix_and_logits_only_for_the_answer():
    model, rows = tiny_model(), [{"question": "ba"}] * 2
    one, two = (hardware.needed_operations(model, rows[:n], ["fi", "fi fi"][:n]) for n in (1, 2))
    # The second row adds one token to the first, and needs logits for its two tokens and its stop.
    in_layers, in_output = 3 * (2 * 32 * 32 + 2 * 32 * 16 + 3 * 32 * 48), 32 * len(model.tokenizer)
    assert two - one == 2 * (in_layers + 3 * in_output)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parts": ["all"]}, "Unknown part"),
        ({"polygraph_python": "nowhere"}, "no such"),
        ({"checkouts": {"old": "nowhere"}}, "no folder rapcal_hf"),
        ({"rows": 99}, "needs 99"),
        ({"llama_server": "nowhere"}, "no such"),
        ({"llama_server": sys.executable}, "Set `gguf`"),
        ({"passage_rows": 99}, "needs 99"),
        ({"parts": ["passages"], "passages": None}, "need `passages`"),
    ],
)
def test_a_bad_recipe_is_refused(tmp_path, recipe, change, message):
    with pytest.raises(InputError, match=message):
        run_benchmark(recipe, out=tmp_path / "out", **change)
