"""The workflows on what the rest of the ecosystem hands them: data sets, frames, conversations and loggers."""

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rapcal_hf import CalibratedCausalLM, CalibrationHead, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from tests.support.tiny import SHORT_PROMPT, labelled_rows, questions

LAYOUTS = {
    "sciq": lambda gold: {"correct_answer": gold, "distractor1": "ba", "support": ""},
    "trivia_qa": lambda gold: {"question_id": "tc_1", "answer": {"value": "other", "aliases": [gold]}},
    "nq_open": lambda gold: {"answer": ["other", gold]},
    "web_questions": lambda gold: {"url": "freebase/x", "answers": [gold]},
}
QUICK = {"model_options": SHORT_PROMPT, "num_train_epochs": 1, "held_out": 0}


@pytest.fixture(scope="module")
def model(head_folder):
    return CalibratedCausalLM.from_pretrained(head_folder)


def conversation(row):
    turns = {"system": f"You are {row['id']}.", "user": row["question"], "assistant": row["prediction"]}
    system, user, reply = ({"role": role, "content": content} for role, content in turns.items())
    return [system, {"role": "user", "content": "di?"}, {"role": "assistant", "content": "do"}, user, reply]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_hub_layout_goes_through_fit_and_answer(model, head_folder, tmp_path, layout):
    asked = questions(16, seed=9)
    said = [(question, answer.text) for question, answer in zip(asked, model.answer(asked), strict=True)]
    said = [(question, text) for question, text in said if text.replace(" ", "").isalpha()]
    rows = [{"question": q, **LAYOUTS[layout](text if i % 2 else "zebra")} for i, (q, text) in enumerate(said)]
    DatasetDict(train=Dataset.from_list(rows[:1]), validation=Dataset.from_list(rows)).save_to_disk(tmp_path / "quiz")
    data = ["--data", str(tmp_path / "quiz"), "--split", "validation"]
    quick = ["--held-out", "0", "--num_train_epochs", "1"]
    assert main(["fit", "--model", head_folder, *data, "--out", f"{tmp_path}/head", *quick]) == 0
    assert CalibrationHead.from_pretrained(tmp_path / "head").config.training["rows"] == len(rows)
    assert str(tmp_path) not in (tmp_path / "head" / "README.md").read_text()
    assert main(["answer", "--model", f"{tmp_path}/head", *data, "--out", f"{tmp_path}/out.parquet"]) == 0
    found = read_table(tmp_path / "out.parquet")
    assert [row["correct"] for row in found] == [bool(index % 2) for index in range(len(rows))]
    assert [{key: row[key] for key in rows[0]} for row in found] == rows


@pytest.mark.parametrize(("make", "kind"), [(Dataset.from_list, Dataset), (pd.DataFrame, pd.DataFrame)])
def test_a_table_comes_back_in_its_own_kind(model, backbone_folder, make, kind):
    rows = labelled_rows(12, seed=3)
    answered = workflows.answer(make([{"question": row["question"], "n": 7} for row in rows]), model=model)
    scored = workflows.score(make(rows), model=model)
    assert (type(answered), type(scored)) == (kind, kind)
    assert (list(answered["prediction"]), list(answered["n"])) == ([a.text for a in model.answer(rows)], [7] * 12)
    assert list(scored["confidence"]) == model.score(rows)
    from_table, from_rows = (workflows.fit(data, model=backbone_folder, **QUICK) for data in (make(rows), rows))
    assert from_table.score(rows) == from_rows.score(rows)


def test_logged_conversations_go_through_every_step(backbone_folder, tmp_path):
    plain = labelled_rows(16)
    logged = [{"messages": conversation(row), "correct": row["correct"]} for row in plain]
    write_table(logged, tmp_path / "log.jsonl")
    source = workflows.fit(tmp_path / "log.jsonl", model=backbone_folder, **QUICK)
    history = [row["messages"][:-1] for row in logged]
    assert source.render_prompt(history[0]) == source.tokenizer.apply_chat_template(
        history[0], tokenize=False, add_generation_prompt=True
    )

    scored = workflows.score(tmp_path / "log.jsonl", model=source)
    confidence = [row["confidence"] for row in scored]
    assert [row["messages"] for row in scored] == [row["messages"] for row in logged]
    assert confidence == source.score(history, [row["prediction"] for row in plain])
    assert confidence != pytest.approx(source.score(plain), abs=1e-3)
    assert all("seen_in_training" in row["flags"] for row in scored)

    open_ended = Dataset.from_list([{"messages": turns} for turns in history])
    wanted = [answer.text for answer in source.answer(history)]
    assert list(workflows.answer(open_ended, model=source)["prediction"]) == wanted
    assert [row["prediction"] for row in workflows.answer(logged, model=source, overwrite=True)] == wanted

    target = workflows.adapt(logged, model=backbone_folder, source=source, model_options=SHORT_PROMPT)
    report = target.head.config.training["adaptation"]
    assert report["source_mean_confidence"] == pytest.approx(sum(confidence) / 16, abs=1e-5)


def test_report_to_logs_the_loss_and_the_figures(backbone_folder, tmp_path):
    settings = {"report_to": "tensorboard", "logging_steps": 1, "num_train_epochs": 1, "model_options": SHORT_PROMPT}
    model = workflows.fit(labelled_rows(25), model=backbone_folder, out=tmp_path, **settings)
    events = EventAccumulator(str(next(tmp_path.rglob("events.out.*")).parent)).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2]
    held_out = model.head.config.training["held_out"]
    assert events.Scalars("eval/brier")[-1].value == pytest.approx(held_out["brier"], abs=1e-5)
