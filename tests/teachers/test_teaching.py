"""Teachers as `adapt` uses them, on heads that need no backbone wherever one will do."""

import json
import random
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rapcal_hf import CalibrationHead
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.cli import main
from rapcal_hf.data import ReadOptions, Table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.opening import scorer_of
from rapcal_hf.teachers import ApiTeacher, ColumnTeacher, FunctionTeacher, TeacherConfig, TeacherError
from rapcal_hf.teachers.ensemble import Ensemble
from rapcal_hf.workflows import adapt, fit
from tests.support.mock_openai import chat_reply, failure, mock_server, question_of, token

QUIET = {"disable_tqdm": True, "save_strategy": "no", "max_steps": 1}


def overconfident_rows(count, seed=0):
    """The model is right as often as the cube of what it claims. `expert` always knows."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        claim = draw.uniform(0.3, 0.99)
        right = draw.random() < claim**3
        row = {"question": f"Question {seed}-{number}?", "prediction": "Lima" if right else "Bern", "expert": "Lima"}
        rows.append({**row, "raw_confidence": claim, "correct": right})
    return rows


def is_lima(rows):
    return [row["prediction"] == "Lima" for row in rows]


def taught(rows, *teachers, out=None, source=None, **config):
    return adapt(rows, teachers=teachers, teacher_config=TeacherConfig(**config), out=out, source=source, **QUIET)


def record(head, number=0):
    return head.config.training["teachers"][number]


@pytest.mark.parametrize("teacher", ["column:expert", is_lima])
def test_a_head_learns_what_only_its_teacher_knows(teacher):
    head = taught(overconfident_rows(600), teacher)
    assert head.score([{"raw_confidence": 0.5}, {"raw_confidence": 0.9}]) == pytest.approx([0.125, 0.73], abs=0.08)


def test_a_function_gets_one_row_with_the_users_columns_and_no_gold():
    seen, gold = [], {"answers": ["Lima"], "fields": {"a": 1}, "Correct Answer": "Lima", "answerable": True}
    rows = [{**row, **gold, "confidence": 0.5} for row in overconfident_rows(12)]
    taught(rows, lambda rows: seen.append(list(rows)) or is_lima(rows))
    assert [len(call) for call in seen] == [1] * 12
    assert {column for (row,) in seen for column in row} == {"question", "prediction", "expert", "raw_confidence"}


def test_gold_under_the_users_own_name_is_hidden_in_the_target_and_the_source():
    def with_column(name, rows):
        return [{**row, name: "Lima"} for row in rows]

    seen, source = set(), fit(with_column("key", overconfident_rows(120, seed=1)), **QUIET)
    rows, options = with_column("Truth", overconfident_rows(12)), ReadOptions(columns={"answers": "truth"})
    head = adapt(rows, source=source, teachers=lambda one: seen.update(*one) or is_lima(one), options=options, **QUIET)
    assert (seen, record(head)["source_rows"]) == ({"question", "prediction", "expert", "raw_confidence"}, 24)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: 1 / 0, "it raised ZeroDivisionError"),
        (lambda: sys.exit(3), "it raised SystemExit"),
        (lambda: time.sleep(30), "it took over 0.3 seconds"),
        (lambda: [float("nan")], "nan, which is not a probability"),
        (lambda: [1.5], "1.5, which is not a probability"),
        (lambda: ["0.5"], "'0.5', which is not a probability"),
        (lambda: None, "None, which is not a probability"),
        (lambda: [0.5, 0.5], "2 values instead of 1"),
    ],
)
def test_a_failure_is_counted_for_its_row_and_teaches_nothing(fault, reason, caplog):
    rows = overconfident_rows(20)
    head = taught(rows, lambda one: fault() if one[0]["question"] == "Question 0-6?" else is_lima(one), timeout=0.3)
    assert (record(head)["failed"], head.config.training["rows"]) == (1, 19)
    assert "row 7: " in caplog.text
    assert reason in caplog.text
    assert head.fingerprint == taught(rows[:6] + rows[7:], is_lima).fingerprint


def test_a_function_stays_in_the_thread_of_its_database():
    database = sqlite3.connect(":memory:")
    head = taught(
        overconfident_rows(9), lambda rows: database.execute("SELECT ? = 'Lima'", [rows[0]["prediction"]]).fetchone()
    )
    database.close()
    assert record(head)["failed"] == 0


def test_the_time_limit_holds_outside_the_main_thread():
    heads, release = [], threading.Event()

    def check(rows):
        return release.wait() if rows[0]["question"] == "Question 0-2?" else is_lima(rows)

    thread = threading.Thread(target=lambda: heads.append(taught(overconfident_rows(9), check, timeout=0.3)))
    thread.start()
    thread.join()
    release.set()
    assert record(heads[0])["failed"] == 1


def test_a_teacher_that_always_fails_is_not_asked_about_every_row():
    calls = []
    with pytest.raises(TeacherError, match=r"failed on 9 of the first 9 rows.*It gets a list of rows"):
        taught(overconfident_rows(500), lambda row: calls.append(1) or row["prediction"])
    assert len(calls) == 9


def test_failures_that_lie_together_do_not_stop_a_run_that_keeps_to_its_share():
    rows = [{**row, "is_early": number < 30} for number, row in enumerate(overconfident_rows(200))]
    assert record(taught(rows, lambda one: [None] if one[0]["is_early"] else is_lima(one)))["failed"] == 30


@pytest.mark.parametrize("stop", [TeacherError, KeyboardInterrupt])
def test_a_stopped_run_keeps_its_work(tmp_path, stop):
    rows, answered, state = overconfident_rows(40), [], {"budget": 25}

    def check(one):
        if len(answered) >= state["budget"]:
            raise stop
        answered.append(one[0]["question"])
        return is_lima(one)

    with pytest.raises(stop):
        taught(rows, check, out=tmp_path)
    state["budget"] = 99
    assert record(taught(rows, check, out=tmp_path))["failed"] == 0
    assert sorted(answered) == sorted(row["question"] for row in rows)


def test_functions_that_differ_in_a_constant_share_no_opinions(tmp_path):
    def above(cut):
        return lambda rows: [row["raw_confidence"] > cut for row in rows]

    def interrupt(_):
        raise KeyboardInterrupt

    rows = overconfident_rows(30)
    with pytest.raises(KeyboardInterrupt):
        taught(rows, above(0.4), interrupt, out=tmp_path)
    assert taught(rows, above(0.9), out=tmp_path).fingerprint == taught(rows, above(0.9)).fingerprint


def test_a_constant_teacher_is_left_out_with_a_warning(caplog):
    rows = overconfident_rows(40)
    head = taught(rows, lambda rows: [0.7], "column:expert")
    assert "gives every row the same opinion (0.7)" in caplog.text
    assert [record(head, number)["trust"] for number in (0, 1)] == ["left out", "as it is"]
    assert head.fingerprint == taught(rows, "column:expert").fingerprint
    assert taught(rows, lambda rows: [0.0]).score([{"raw_confidence": 0.7}]) == pytest.approx([0.7], abs=0.1)
    assert "No teacher is left" in caplog.text


def test_weights_are_learned_on_the_rows_that_the_source_held_out():
    draw = random.Random(0)

    def with_opinions(rows):
        # `shy` is informative and far too low; `coin` knows nothing.
        return [{**row, "shy": 0.1 * row["correct"] + draw.uniform(0, 0.12), "coin": draw.random()} for row in rows]

    source = fit(with_opinions(overconfident_rows(1000, seed=1)), **QUIET)
    rows = with_opinions(overconfident_rows(600))
    truth = np.array([row["raw_confidence"] for row in rows]) ** 3
    for teacher, trust in [("expert", "as it is"), ("shy", "learned"), ("coin", "learned")]:
        head = taught(rows, f"column:{teacher}", source=source)
        assert (record(head)["trust"], record(head)["source_rows"]) == (trust, 200)
        assert np.abs(head.score(rows) - truth).mean() < 0.08
    assert np.abs(taught(rows, "column:shy").score(rows) - truth).mean() > 0.15


@pytest.mark.parametrize("knows_accuracy", [False, True])
def test_the_source_sets_the_mean_confidence_only_for_a_teacher_that_does_not_know_it(knows_accuracy):
    source = fit(overconfident_rows(300, seed=1), **QUIET)
    rows = [{**row, "shy": 0.02 + 0.1 * row["correct"]} for row in overconfident_rows(200)]
    teacher = ColumnTeacher("shy")
    teacher.knows_accuracy = knows_accuracy
    expected = [row["shy"] for row in rows] if knows_accuracy else source.score(rows)
    assert np.mean(taught(rows, teacher, source=source).score(rows)) == pytest.approx(np.mean(expected), abs=0.04)


def test_a_check_that_cannot_judge_the_sources_rows_is_taken_as_it_is():
    source = fit(overconfident_rows(200, seed=1), **QUIET)
    rows = [{**row, "in_stock": row["correct"]} for row in overconfident_rows(30)]
    head = taught(rows, lambda one: [one[0]["in_stock"]], source=source)
    assert record(head) | {"name": ""} == {"name": "", "rows": 30, "failed": 0, "trust": "as it is", "source_rows": 0}


def test_a_server_is_asked_once_a_row_whatever_is_rerun(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    rows, out = overconfident_rows(30), tmp_path / "head"

    def run(rows, *flags):
        write_table(rows, data := tmp_path / "rows.csv")
        teacher = ["--teacher", server.url, "--teacher-model", "big", "--teacher-api-key-env", "MY_KEY"]
        assert main(["adapt", "--data", str(data), "--out", str(out), *teacher, *flags]) == 0
        return [question_of(request["body"]) for request in server.requests]

    with mock_server(lambda _: {"choices": [{"message": {"content": "Lima"}, "finish_reason": "stop"}]}) as server:
        assert len(run(rows, "--teacher-max-rows", "12")) == 12
        assert "will judge 12 of the 30 rows: 12 requests" in capsys.readouterr().err
        for file in (out / ".rapcal-opinions").iterdir():
            file.write_text(file.read_text() + '\n{"key": "cut sh')
        assert len(run(rows[::-1])) == 30
        assert sorted(run(rows)) == sorted(row["question"] for row in rows)
    assert {request["key"] for request in server.requests} == {"Bearer sk-secret"}
    assert "Bern" not in json.dumps(server.requests)
    saved = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"sk-secret" not in saved
    assert b"127.0.0.1" not in saved
    assert record(CalibrationHead.from_pretrained(out))["name"] == "api:big"


def test_agreement_has_less_weight_from_a_guess_and_least_on_an_echo():
    rows = [{"question": "What is the capital of Peru?", "prediction": text} for text in ("Lima", "Peru")]
    for row, expected in zip(rows, (0.5, 0.125**3), strict=True):
        with mock_server(lambda _, text=row["prediction"]: chat_reply(text, [token(text, 0.125)])) as server:
            assert ApiTeacher(server.url, "big").score_rows(Table([row]))[0]["confidence"] == pytest.approx(expected)


def test_a_request_that_fails_or_is_filtered_is_no_disagreement():
    replies = {"Question 0-1?": failure(400), "Question 0-2?": chat_reply("", [], "content_filter")}
    with mock_server(lambda body: replies.get(question_of(body), chat_reply("Lima"))) as server:
        head = taught(overconfident_rows(20), server.url, models="big")
    assert (record(head)["failed"], head.config.training["rows"]) == (2, 18)


def test_a_function_by_name_is_asked_again_only_once_it_is_edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_table(overconfident_rows(10), "rows.jsonl")
    Path("recipe.yaml").write_text("teacher: [column:missing]\nteacher_timeout: 20")
    code = "calls = []\ndef check(rows):\n    calls.append(1)\n    return [rows[0]['prediction'] == 'Lima']\n"
    command = ["adapt", "--config", "recipe.yaml", "--data", "rows.jsonl", "--out", "head", "--teacher", "mine:check"]
    for text, calls in [(code, 10), (code, 0), (code.replace("==", "!="), 10)]:
        Path("mine.py").write_text(text)
        assert main(command) == 0
        assert len(sys.modules.pop("mine").calls) == calls
    assert CalibrationHead.from_pretrained("head").score([{"raw_confidence": 0.5}])
    assert "mine" not in sys.modules


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        ("samples:many", "Expected --teacher to be one of"),
        ("samples:0", "the number of samples"),
        ("samples", "needs --model"),
        ("column:", "Expected --teacher to be one of"),
        ("column:other", "no values in `other`.*expert"),
        ("column:Correct_Answer", "holds labels"),
        ("no_such_module:check", "Could not import.*ModuleNotFoundError"),
        ("math:pi", "is not a function"),
        ("http://127.0.0.1:8000/v1", "needs one --teacher-model"),
        (3, "Expected a teacher to be"),
    ],
)
def test_a_teacher_that_cannot_work_is_rejected(teacher, message, tmp_path):
    with pytest.raises(InputError, match=message):
        taught(overconfident_rows(5), teacher, out=tmp_path / "head")
    assert not (tmp_path / "head").exists()


def test_processes_share_out_the_rows_and_get_the_same_pseudo_labels(tmp_path):
    rows = Table({**row, "confidence": 0.5, "flags": []} for row in overconfident_rows(9))
    student, barrier = scorer_of(fit(overconfident_rows(60, seed=1), **QUIET)), threading.Barrier(2, timeout=60)

    def process(rank):
        asked, state = [], SimpleNamespace(process_index=rank, num_processes=2, wait_for_everyone=barrier.wait)
        teacher = FunctionTeacher(lambda one: asked.extend(one) or is_lima(one))
        ensemble = Ensemble([teacher], TeacherConfig(), state)
        ensemble.prepare(student, rows, None, Decoding(), answered=True)
        return [row["confidence"] for row in ensemble.pseudo_labels(rows, tmp_path).rows], len(asked)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(process, range(2))) == [(is_lima(rows), 5), (is_lima(rows), 4)]
