"""What `test_installed.py` runs, in a process that has the package on its path. Nothing here imports it."""

import json
import re
import subprocess
import sys
from typing import ClassVar

import pytest
import requests

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError
from rapcal_hf.tasks import Task
from rapcal_hf.teachers import ApiTeacher
from tests.support.mock_openai import chat_reply, mock_server
from tests.support.serving import served
from tests.support.task_contract import TaskContract, close_to
from tests.support.tiny import WORDS


class TestTranslate(TaskContract):
    name, details = "translate", "errors_by_language"
    inputs: ClassVar = {"language": "ku"}

    def reply_and_gold(self, word, gold):
        return {"prediction": word, "answers": [gold]}


def rows_in(languages):
    """They differ in nothing that the model is shown but their language."""
    return [
        {"question": "ba de?", "language": language, "prediction": "fi", "correct": index % 2 == 0}
        for index, language in enumerate(languages)
    ]


@pytest.fixture(scope="module")
def head(backbone_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    write_table(rows_in(WORDS[:50]), folder / "rows.csv")
    line = f"calibrate --task translate --model {backbone_folder} --data {folder}/rows.csv --out {folder}/head"
    assert main(line.split()) == 0
    return folder / "head"


def test_the_command_finds_the_task_by_itself(head, tmp_path):
    write_table(workflows.score(rows_in(WORDS[50:53]), model=head), tmp_path / "scored.jsonl")
    line = f"-m rapcal_hf evaluate --data {tmp_path}/scored.jsonl --task translate --n-resamples 20 --json"
    printed = subprocess.run([sys.executable, *line.split()], capture_output=True, check=True).stdout
    assert json.loads(printed)["errors_by_language"] == {WORDS[51]: 1}


def test_a_broken_entry_point_is_named():
    assert {"translate", "broken"} <= set(Task.names())
    with pytest.raises(InputError, match="`broken` cannot be imported from rapcal_translate_missing:Broken"):
        Task.named("broken")


def test_the_column_makes_rows_different_questions(backbone_folder):
    rows = rows_in(WORDS[:50])
    head = workflows.fit(rows, model=backbone_folder, task="translate", held_out=0.2, disable_tqdm=True)
    held_out = {row["language"] for row in head.head.record.held_out}
    assert len(held_out) == 10
    scored = workflows.score(rows + rows_in(WORDS[50:]), model=head)
    seen = {row["language"] for row in scored if "seen_in_training" in row["flags"]}
    assert seen == set(WORDS[:50]) - held_out


def test_a_label_is_not_copied_to_another_language(head):
    scored = workflows.score(rows_in(WORDS[40:]), model=head)
    scored = [{**row, "correct": None if index == 0 else True} for index, row in enumerate(scored)]
    assert workflows.evaluate(scored, n_resamples=20)["unlabelled"] == 1


def test_a_server_reads_the_column_and_a_served_source_is_sent_it(head, backbone_folder):
    rows = rows_in(WORDS[:40])
    expected = CalibratedCausalLM.from_pretrained(head).score(rows)
    assert len({round(confidence, 5) for confidence in expected}) > 20
    settings = {"model": backbone_folder, "task": "translate", "disable_tqdm": True}
    with served(head) as server:
        scored = requests.post(f"{server.url}/score", json={"rows": rows}, timeout=60).json()["rows"]
        remote = workflows.adapt(rows, source=server.url, **settings)
    assert [row["confidence"] for row in scored] == close_to(expected)
    assert remote.score(rows) == pytest.approx(workflows.adapt(rows, source=head, **settings).score(rows), abs=1e-3)


def test_stored_work_is_kept_apart_by_the_column(backbone_folder, tmp_path):
    with mock_server(lambda _: chat_reply("fi", [])) as mock:
        for languages in (WORDS[:20], WORDS[10:30]):
            teacher = ApiTeacher(mock.url, "any")
            settings = {"task": "translate", "out": tmp_path / "head", "disable_tqdm": True}
            workflows.adapt(rows_in(languages), model=backbone_folder, teachers=[teacher], **settings)
    asked = [re.search(r"Into (\w+):", str(request["body"]))[1] for request in mock.requests]
    assert sorted(asked) == sorted(WORDS[:30]), "each language once, and those of the first run not again"
