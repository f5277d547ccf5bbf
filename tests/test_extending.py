"""A new task and a new backend, each one file, work with every step and with no other change.

The task also goes through the contract, in `tests/tasks/test_every_task.py`.
"""

import json
import math
import shutil

import pytest
import requests

from rapcal_hf import CalibratedCausalLM, CalibrationHead, EMCalibrationConfig, EMCalibrationTrainer, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.scoring.head import HeadScorer
from tests.support.serving import served
from tests.support.tiny import WORDS, labelled_rows
from tests.support.toy_backend import Parrot
from tests.support.toy_task import WordList

QUIET = {"disable_tqdm": True}


def asked(count, start=0):
    questions = [f"w{n} v{n % 7} and so on" for n in range(start, start + count)]
    return [{"question": question, "answers": question.split()} for question in questions]


def words_of(row):
    return {row["prediction"][span["start"] : span["end"]]: span["confidence"] for span in row["spans"]}


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    workflows.fit(asked(150), model=Parrot(), task=WordList.name, out=folder / "source", **QUIET)
    workflows.adapt(
        asked(150, 150), model=Parrot(), task=WordList.name, source=folder / "source", out=folder / "target", **QUIET
    )
    return folder


@pytest.mark.parametrize("name", ["source", "target"])
def test_the_saved_head_answers_and_finds_the_wrong_words(heads, name):
    rows = workflows.answer(asked(60, 300), model=heads / name)
    by_word = [(word == "um", confidence) for row in rows for word, confidence in words_of(row).items()]
    assert max(c for is_wrong, c in by_word if is_wrong) < 0.5 < min(c for is_wrong, c in by_word if not is_wrong)
    for row in rows:
        assert row["correct"] == ("um" not in row["prediction"].split()), "by the task's own grader"
        assert row["confidence"] == pytest.approx(math.prod(span["confidence"] for span in row["spans"]))
    assert workflows.score(rows, model=heads / name) == rows


def test_the_head_records_its_task_and_backend_and_holds_out_whole_replies(heads):
    head = CalibrationHead.from_pretrained(heads / "source")
    assert (head.config.task, head.config.reads, head.config.text_statistics) == ("word_list", "parrot", ("is_echo",))
    assert (head.config.training["rows"], head.config.training["held_out"]["n"]) == (240, 30)
    rescored = workflows.score(head.record.held_out, model=head)
    assert [row["confidence"] for row in rescored] == pytest.approx([r["confidence"] for r in head.record.held_out])
    assert all(row["correct"] == ("um" not in row["prediction"].split()) for row in rescored)


def test_it_is_served_and_teaches_from_there(heads):
    with served(heads / "source") as server:
        replied = requests.post(f"{server.url}/answer", json={"rows": asked(5, 300)}, timeout=60).json()["rows"]
        taught = workflows.adapt(asked(150, 150), model=Parrot(), task=WordList.name, source=server.url, **QUIET)
    local = workflows.answer(asked(5, 300), model=heads / "source")
    assert [words_of(row) for row in replied] == [pytest.approx(words_of(row)) for row in local]
    beside = CalibrationHead.from_pretrained(heads / "target")
    assert taught.weight.tolist() == pytest.approx(beside.weight.tolist(), abs=1e-3)


def test_the_commands_recalibrate_it_and_certify_a_threshold(heads, tmp_path, capsys):
    write_table(asked(200, 400), tmp_path / "marked.jsonl")
    write_table(asked(200, 600), tmp_path / "new.jsonl")
    for line in (
        f"recalibrate --model {heads}/target --data {tmp_path}/marked.jsonl --out {tmp_path}/head",
        f"answer --model {tmp_path}/head --data {tmp_path}/new.jsonl --out {tmp_path}/answered.jsonl",
        f"threshold --data {tmp_path}/answered.jsonl --max-error 0.1 --json",
    ):
        assert main(line.split()) == 0
    threshold = json.loads(capsys.readouterr().out.splitlines()[-1])["threshold"]
    kept = [row["correct"] for row in read_table(tmp_path / "answered.jsonl") if row["confidence"] >= threshold]
    assert sum(kept) >= 0.9 * len(kept) > 45


def test_a_trainer_takes_them_as_they_are(tmp_path):
    args = EMCalibrationConfig(str(tmp_path), model_init_kwargs={"task": WordList.name}, **QUIET)
    trainer = EMCalibrationTrainer(Parrot(), args, train_dataset=asked(100), eval_dataset=asked(30, 100))
    trainer.train()
    assert trainer.evaluate()["eval_auroc"] == 1


def test_the_task_works_on_a_backbone(backbone_folder, tmp_path):
    rows = [
        {**row, "prediction": f"{WORDS[n % 5]} {WORDS[n % 3]}", "answers": list(WORDS[:2])}
        for n, row in enumerate(labelled_rows(30))
    ]
    rows = [{key: value for key, value in row.items() if key != "correct"} for row in rows]
    workflows.fit(rows, model=backbone_folder, task=WordList.name, out=tmp_path, **QUIET)
    model = CalibratedCausalLM.from_pretrained(tmp_path)
    assert model.prompt == WordList.prompt
    both, alone = workflows.score([{"question": "ba?", "prediction": text} for text in ("de fi", "de")], model=model)
    assert words_of(both)["de"] == pytest.approx(words_of(alone)["de"], abs=1e-5), "a span ignores what follows it"
    with pytest.raises(InputError, match="LoRA learns from whole replies"):
        workflows.fit(rows, model=backbone_folder, task=WordList.name, peft_config=True)


def test_the_backend_works_with_short_answers():
    rows = [{**row, "answers": [" ".join(row["answers"][:2])]} for row in asked(100)]
    head = workflows.fit(rows, model=Parrot(), grader="exact", **QUIET)
    (row,) = workflows.answer(asked(1, 500), model=head)
    assert (head.config.task, "spans" in row, row["scored_by"]) == ("short", False, head.fingerprint)


@pytest.mark.parametrize(("key", "message"), [("task", "no task called 'other'"), ("reads", "backend 'other'")])
def test_a_head_whose_task_or_backend_is_unknown_is_refused(heads, tmp_path, key, message):
    path = shutil.copytree(heads / "source", tmp_path / "head") / "calibration_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), key: "other"}))
    with pytest.raises(HeadError, match=message):
        workflows.answer(asked(1), model=path.parent)


def test_a_head_is_refused_by_a_backend_that_lacks_what_it_reads():
    with pytest.raises(HeadError, match="needs distributions and states, which the backend `parrot` lacks"):
        HeadScorer(CalibrationHead(HeadConfig.for_backbone("linear", 3, lambda _: 4)), Parrot())
