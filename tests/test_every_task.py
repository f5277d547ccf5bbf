"""Each task goes through every step, from a file as a spreadsheet holds it to the Hub and the server."""

import json
import random

import pytest
import requests
from transformers import pipeline

from rapcal_hf import CalibratedCausalLM, CalibratedQAPipeline, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from tests.support.mock_hub import serving_hub
from tests.support.serving import client_of, said, served
from tests.support.tiny import WORDS, questions

SCHEMA = {"type": "object", "properties": {"w": {"enum": ["ba", "de"]}}, "required": ["w"]}
SETTINGS = {"chat": {}, "choice": {"choices": ["ba", "de"]}, "json": {"schema": SCHEMA}, "reasoning": {}}
PROMPT = {"instruction": "", "examples": (), "max_new_tokens": 12}


def reply_and_gold(task, draw):
    word, other = draw.choice(["ba", "de"]), draw.choice(["ba", "de"])
    if task == "chat":
        marks = [] if word == other else [{"start": 0, "end": 2}]
        return {"context": f"{other} fi", "prediction": f"{word} go. Fi {draw.choice(WORDS)}.", "error_spans": marks}
    if task == "json":
        return {"prediction": json.dumps({"w": word}), "fields": {"w": other}}
    if task == "reasoning":
        return {"prediction": f"{word} = 4. The answer is {len(word) + (word == other)}.", "answers": ["3"]}
    return {"prediction": word, "answers": [other]}


def rows_of(task, count, seed):
    draw = random.Random(seed)
    return [{"question": question, **reply_and_gold(task, draw)} for question in questions(count, seed)]


@pytest.fixture(scope="module", params=SETTINGS)
def task(request):
    return request.param


@pytest.fixture(scope="module")
def head(task, backbone_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp(task)
    write_table(rows_of(task, 40, 0), folder / "labelled.csv")
    settings = {"task": task, "model_options": PROMPT, "disable_tqdm": True, **SETTINGS[task]}
    workflows.fit(folder / "labelled.csv", model=backbone_folder, out=folder / "head", **settings)
    return folder / "head"


def test_the_commands_follow_one_another(task, head, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pairs = zip(rows_of(task, 24, 1), rows_of(task, 24, 5), strict=True)
    write_table([{**row, "other": other["prediction"]} for row, other in pairs], "rows.csv")
    write_table([{"question": question} for question in questions(3, 9)], "bare.csv")
    write_table(rows_of(task, 24, 7), "new.csv")
    for line in (
        f"adapt --model {head} --source {head} --teacher column:other --data rows.csv --out adapted",
        "calibrate --model adapted --data rows.csv --out calibrated",
        "recalibrate --model adapted --data rows.csv --out corrected",
        "score --model corrected --data rows.csv --out scored.xlsx",
        "answer --model calibrated --data bare.csv --out answered.csv",
        "pick --model calibrated --data answered.csv --n 2 --out picked.csv",
        "score --model calibrated --data new.csv --out new.jsonl",
        "threshold --data new.jsonl --model calibrated --max-error 0.9",
        "evaluate --data scored.xlsx --report report.html --json",
    ):
        capsys.readouterr()
        assert main(line.split()) == 0, (line, capsys.readouterr().err)
    figures, scored = json.loads(capsys.readouterr().out), read_table("scored.xlsx")
    assert figures["accuracy"] == pytest.approx(sum(row["correct"] for row in scored) / 24)
    assert 0 < figures["accuracy"] < 1
    assert ("choices" if task == "choice" else "spans") in figures


def test_a_reply_has_one_confidence_wherever_it_is_scored(task, head, backbone_folder, tmp_path):
    rows, model = rows_of(task, 3, 2), CalibratedCausalLM.from_pretrained(head)
    expected = pytest.approx([answer.confidence for answer in model.review(rows)], abs=1e-4)
    assert [row["confidence"] for row in workflows.score(rows, model=head)] == expected
    with serving_hub(tmp_path):
        model.push_to_hub("you/head")
        assert CalibratedCausalLM.from_pretrained("you/head", backbone=backbone_folder).score(rows) == expected
    question = rows[0]["question"]
    own, qa = model.answer(question), pipeline("calibrated-qa", model=model)
    assert isinstance(qa, CalibratedQAPipeline)
    piped = qa(question)
    assert ("choice_probs" if task == "choice" else "spans") in piped
    with served(head) as server:
        scored = requests.post(f"{server.url}/score", json={"rows": rows}, timeout=60).json()["rows"]
        (choice,) = client_of(server).chat.completions.create(model="any", messages=said(question)).choices
    assert [row["confidence"] for row in scored] == expected
    for found in (piped["answer"], piped["confidence"]), (choice.message.content, choice.confidence):
        assert found == (own.text, pytest.approx(own.confidence, abs=1e-4))


def test_a_flag_from_an_earlier_score_does_not_outlast_its_cause(backbone_folder):
    model = CalibratedCausalLM.from_pretrained(backbone_folder, schema=SCHEMA, **PROMPT)
    (row,) = model.scorer.score_rows(read_table([{"question": "ba?", "prediction": '{"w": "fi"}'}]))
    assert (row["confidence"], row["flags"]) == (0, ["schema_mismatch"])
    (again,) = model.scorer.score_rows(read_table([{**row, "schema": {"type": "object"}, "spans": None}]))
    assert again["confidence"] > 0
    assert again["flags"] == []


def test_the_options_of_one_call_leave_a_loaded_model_as_it_was(backbone_folder):
    model = CalibratedCausalLM.from_pretrained(backbone_folder, choices=["ba", "de"], **PROMPT)
    assert workflows.answer([{"question": "fi?"}], model=model, choices=["go", "ku"])[0]["choices"] == ["go", "ku"]
    assert model.answer("fi?").choices == ["ba", "de"]


def test_a_grader_that_a_choice_head_would_not_use_is_refused(backbone_folder):
    with pytest.raises(InputError, match="uses no grader"):
        workflows.fit(rows_of("choice", 4, 0), model=backbone_folder, grader="exact", **SETTINGS["choice"])
