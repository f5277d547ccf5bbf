"""A user's results and unfinished work: the commands that leave each behind, and the numbers that it gives.

Everything runs in the current folder and on a backbone without a name, so no stored file holds a path.
"""

import os
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import requests
from transformers import Trainer

from rapcal_hf import CalibratedCausalLM, paper_lora_config, workflows
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import RapcalError
from rapcal_hf.teachers import TeacherConfig
from tests.release import checker, saved
from tests.support.mock_openai import chat_reply, failure, mock_server, token
from tests.support.serving import said, served

TABLE_FORMATS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet")
THRESHOLD_HEADS = ("linear", "mlp_lora")
# Keys hold a server's address, and a mock's port changes, so the mock stands in as the proxy of this one.
API = "http://api.invalid/v1"
_API_ROWS_BEFORE_THE_STOP, _STEPS_BEFORE_THE_STOP = 4, 5


class Killed(BaseException):
    pass


def head(name):
    plain = saved.new_model()
    folder = saved.HEADS / "v3" / name
    return CalibratedCausalLM.from_pretrained(folder, backbone=plain.backbone, tokenizer=plain.tokenizer)


def _bare(count):
    return [{"question": row["question"]} for row in saved.rows(count, seed=3)]


def _answered(count):
    return [{"question": row["question"], "prediction": row["prediction"]} for row in saved.rows(count, seed=3)]


def _confidences(model):
    return model.score(saved.rows(6, seed=2))


def _of_table(path):
    return [[row["prediction"], row.get("confidence", row["likelihood"])] for row in read_table(path)]


def _score():
    workflows.score(saved.rows(6, seed=2), model=head("mlp_lora"), out="out.jsonl", min_confidence=0.5)
    return _of_table("out.jsonl")


def _answer():
    workflows.answer(_bare(6), model=head("fitted"), out="out.jsonl", temperature=0.7, seed=1)
    return _of_table("out.jsonl")


def _answer_by_api():
    options = {"concurrency": 1, "max_retries": 0}
    workflows.answer(_bare(6), base_url=API, api_model="small", api_options=options, out="out.jsonl")
    return _of_table("out.jsonl")


def _taught():
    teachers = [API, head("mlp_lora"), saved.new_model(), "samples:2", checker.is_short]
    settings = {"teachers": teachers, "teacher_config": TeacherConfig(models="large"), "disable_tqdm": True}
    settings |= {"l2_statistics": 1.0, "l2_states": 200.0}  # The release's, so that only the opinions can differ.
    return _confidences(workflows.adapt(_answered(8), model=saved.new_model(), out="out", **settings))


def fit_with_lora(**changes):
    settings = {"per_device_train_batch_size": 8, "learning_rate": 0.01, "em_cycles": 3, "disable_tqdm": True}
    settings |= {"peft_config": paper_lora_config(r=2), **changes}
    return _confidences(workflows.fit(saved.rows(30, seed=0), model=saved.new_model(), out="out", **settings))


def _adapt():
    settings = {"per_device_train_batch_size": 8, "solve_head": False, "save_steps": 4, "disable_tqdm": True}
    source = head("fitted")
    return _confidences(workflows.adapt(_answered(22), model=saved.new_model(), source=source, out="out", **settings))


# Each writes `out` or `out.jsonl`, and returns its numbers.
COMMANDS = {
    "score": _score,
    "answer": _answer,
    "answer_by_api": _answer_by_api,
    "opinions": _taught,
    "fit": fit_with_lora,
    "adapt": _adapt,
}


@contextmanager
def counting_work(*, stop=False):
    """Count the requests, the rows that a model writes or reads, and the training steps. `stop` cuts a run short."""
    work, replace = Counter(), os.replace
    checker.ASKED.clear()

    def respond(body):
        work["requests"] += 1
        if stop and body["model"] == "small" and work["requests"] > _API_ROWS_BEFORE_THE_STOP:
            return failure(400)
        text = body["messages"][-1]["content"].split()[-2]
        return chat_reply(text, [token(text, 1 / (1 + ord(text[0]) % 4))])

    def counted(owner, name, unit):
        def count(own, first, *args, **kwargs):
            work[unit] += 1 if unit == "steps" else len(first)
            if stop and work["steps"] > _STEPS_BEFORE_THE_STOP:
                raise Killed
            return original(own, first, *args, **kwargs)

        original = getattr(owner, name)
        return mock.patch.object(owner, name, count)

    def replace_unless_stopped(draft, target):
        if stop and Path(target).name == "out.jsonl":
            raise Killed
        replace(draft, target)

    with (
        mock_server(respond) as server,
        mock.patch.dict(os.environ, http_proxy=server.url.removesuffix("/v1"), no_proxy="", NO_PROXY=""),
        mock.patch.object(os, "replace", replace_unless_stopped),
        counted(LocalBackend, "write", "written"),
        counted(LocalBackend, "read", "read"),
        counted(Trainer, "training_step", "steps"),
        suppress(*(Killed, RapcalError) * stop),
    ):
        yield work
    work["calls"] = len(checker.ASKED)


def write_tables():
    for suffix in TABLE_FORMATS:
        workflows.score(saved.task_rows("chat", 6, seed=2), model=head("chat"), out=f"scored.{suffix}")


def table_results(path):
    found = workflows.evaluate(path, n_resamples=10)
    texts = [row["prediction"] for row in read_table(path)]
    return {"texts": texts, "scored_by": found["scored_by"], "brier": [found["brier"], found["spans"]["brier"]]}


def write_log():
    with served(head("fitted"), log="log.jsonl", min_confidence=0.5) as server:
        for row in _bare(3):
            body = {"model": "any", "messages": said(row["question"])}
            requests.post(f"{server.url}/v1/chat/completions", json=body, timeout=60).raise_for_status()
        requests.post(f"{server.url}/score", json={"rows": saved.rows(3, seed=2)}, timeout=60).raise_for_status()


def log_results(path):
    rescored, measured = workflows.score(path, model=head("fitted")), workflows.evaluate(path, n_resamples=10)
    return {
        "ids": [row["id"] for row in read_table(path)],
        "to_mark": len(workflows.pick(path, n=6, model=saved.HEADS / "v3/fitted")),
        "confidence": [row["confidence"] for row in rescored],
        "brier": measured["brier"],
    }


def write_marked_sample(name):
    workflows.score(_answered_and_marked(), model=head(name), out=f"marked_{name}.csv")


def _answered_and_marked():
    return [{column: row[column] for column in ("question", "prediction", "correct")} for row in saved.rows(40, 4)]


def threshold_results(path, name):
    found = workflows.threshold(path, max_error=0.7, model=saved.HEADS / "v3" / name)
    return {"min_confidence": found.threshold, "scored_by": found.scored_by}


def write_labelled_rows():
    write_table([{**row, "token_probs": None} for row in saved.rows(100, seed=5)], "clinic.csv")


def calibrate():
    """It leaves a head with a card, held-out rows and `scored.jsonl`."""
    workflows.calibrate("clinic.csv", out="out")
