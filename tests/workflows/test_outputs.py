"""One rule for every output: a command replaces its own earlier result, and anything else only with --force."""

import json
import os
import shutil
from pathlib import Path

import openpyxl
import pytest

from rapcal_hf import CalibrationHead, EMCalibrationConfig, EMCalibrationTrainer, workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.data.formats import SUFFIXES
from rapcal_hf.errors import InputError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.scoring.head import HeadScorer
from tests.release.saved import task_rows
from tests.support.mock_openai import chat_reply, failure, mock_server
from tests.support.serving import api_rows

# No such model exists, so a refusal that names another cause came before the loading.
UNLOADABLE = "no-such-model"
TABLE_COMMANDS = [f"answer --model {UNLOADABLE}", f"score --model {UNLOADABLE}", "grade", "pick"]
HEAD_COMMANDS = [f"{name} --model {UNLOADABLE}" for name in ("fit", "calibrate", "recalibrate")]
HEAD_COMMANDS.append(f"adapt --model {UNLOADABLE} --teacher samples")


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    workflows.calibrate(api_rows(150), out=folder)
    return folder


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, calibrated):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(calibrated, "head")
    write_table(api_rows(150), "labelled.csv")
    write_table([{**row, "correct": None, "answers": ["a1"]} for row in api_rows(70, seed=1)], "new.csv")


@pytest.fixture
def refusal(capsys):
    def refusal(command):
        before = contents()
        assert main(command.split()) == 2
        assert contents() == before
        message = capsys.readouterr().err
        assert "--force" in message
        return message

    return refusal


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run(command):
    assert main(command.split()) == 0


def edit(path, number=0, **changes):
    rows = read_table(path).rows
    rows[number] |= changes
    write_table(rows, path)


def forget_receipts(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path.parent / f"{tmp_path.name}-cache"))


@pytest.mark.parametrize("command", TABLE_COMMANDS)
def test_no_command_replaces_a_marked_sheet(command, refusal):
    write_table(api_rows(64, seed=2), "marked.csv")
    assert "marked.csv holds the labels of 64 rows" in refusal(f"{command} --data new.csv --out marked.csv")


@pytest.mark.parametrize(
    ("row", "loss"),
    [
        ({"question": "Why?", "answers": ["So."]}, "the labels of 1 row"),
        ({"question": "Why?", "prediction": "So.", "error_spans": []}, "the labels of 1 row"),
        ({"question": "Why?", "prediction": "So.", "spans": [{"start": 0, "end": 2, "correct": True}]}, "the labels"),
        ({"question": "Why?", "fields": {"cause": "so"}}, "the labels"),
        ({"question": "Why?", "prediction": "So.", "correct": "mostly"}, "cannot be read"),
        ({"question": "Why?", "prediction": "So.", "Ann's verdict": "ok"}, "values in `Ann's verdict`"),
        ({"question": "Why?", "prediction": "So.", "confidence": 0.5, "time": "2026-01-01"}, "values in `time`"),
        ({"question": "Why?"}, "questions that the input lacks"),
        ({"question": "Why?", "prediction": "So.", "context": "As it is."}, "questions that the input lacks"),
    ],
)
def test_whatever_is_no_earlier_result_needs_force(row, loss, refusal):
    Path("mine.jsonl").write_text(json.dumps(row))
    command = "score --model head --data new.csv --out mine.jsonl"
    assert loss in refusal(command)
    run(f"{command} --force")
    assert len(read_table("mine.jsonl")) == 70


@pytest.mark.parametrize("has_receipts", [True, False])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_plain_rerun_works_and_an_edit_is_kept(suffix, has_receipts, refusal, monkeypatch, tmp_path):
    write_table([{**row, "own": {"a": [1, "é"]}, "n": 2.0} for row in task_rows("chat", 4, seed=0)], "chat.jsonl")
    commands = [
        "score --model head --data labelled.csv",
        "grade --data new.csv",
        "grade --task chat --data chat.jsonl",
    ]
    for number, command in enumerate(commands):
        run(command := f"{command} --out {(out := f'{number}{suffix}')}")
        if not has_receipts:
            forget_receipts(monkeypatch, tmp_path / str(number))
        run(command)
        edit(out, 1, correct=not read_table(out)[1]["correct"])
        assert "the labels of 1 row," in refusal(command)


def test_a_rerun_follows_its_corrected_input_and_its_new_grader():
    run("score --model head --data labelled.csv --out scored.csv")
    edit("labelled.csv", correct=(flipped := not read_table("labelled.csv")[0]["correct"]))
    run("score --model head --data labelled.csv --out scored.csv")
    assert read_table("scored.csv")[0]["correct"] is flipped
    rows = [{"prediction": "It is Lima", "answers": ["Lima"]}]
    for grader, label in (("default", True), ("exact", False)):
        workflows.grade(rows, grader=grader, out="graded.csv")
        assert read_table("graded.csv")[0]["correct"] is label


def test_an_untouched_result_that_carries_labels_is_replaced_only_by_its_own_command(refusal):
    run("score --model head --data labelled.csv --out scored.csv")
    assert "150 rows" in refusal("score --model head --data new.csv --out scored.csv")
    assert "140 rows" in refusal("score --model head --data labelled.csv --limit 10 --out scored.csv")


def test_a_rerun_keeps_the_marks_of_questions_that_have_left_its_input(refusal):
    run(command := "score --model head --data labelled.csv --out scored.csv")
    shutil.copy("new.csv", "labelled.csv")
    assert "scored.csv holds the labels of 150 rows" in refusal(command)


def test_a_result_that_has_the_last_copy_of_some_labels_is_not_replaced_by_a_rerun(refusal):
    edit("new.csv", correct=True)
    run(score := "score --model head --data new.csv --out scored.csv")
    run("pick --data scored.csv --n 5 --out new.csv")
    assert "scored.csv holds the labels of 65 rows" in refusal(score)


def test_marks_that_are_made_during_a_run_are_kept(monkeypatch):
    run("pick --data new.csv --out sheet.xlsx")
    replies = HeadScorer.replies

    def mark_meanwhile(*args):
        workbook = openpyxl.load_workbook("sheet.xlsx")
        workbook.active["C2"] = "yes"
        workbook.save("sheet.xlsx")
        return replies(*args)

    monkeypatch.setattr(HeadScorer, "replies", mark_meanwhile)
    with pytest.raises(InputError, match="labels of 1 row"):
        workflows.score("new.csv", model="head", out="sheet.xlsx")
    assert read_table("sheet.xlsx")[0]["correct"] is True


def test_paid_answers_of_a_stopped_run_outlast_another_command():
    write_table([{"question": f"Q{n}?"} for n in range(4)], "asked.csv")
    with mock_server(lambda _: chat_reply("A") if len(server.requests) != 4 else failure(400)) as server:
        ask = f"answer --base-url {server.url} --api-model m --concurrency 1 --data asked.csv --out out.csv"
        assert main(ask.split()) == 2
        workflows.score([{"prediction": "A", "token_probs": [0.5]}], model="head", out="out.csv")
        run(ask)
    assert (len(server.requests), os.path.exists("out.csv.partial")) == (5, False)


@pytest.mark.parametrize("command", ["evaluate --data head/scored.jsonl", "monitor --model head --data labelled.csv"])
def test_a_report_replaces_only_a_report(command, refusal):
    for _ in range(2):
        run(f"{command} --report report.html")
    Path("index.html").write_text("<h1>My site</h1>")
    assert "index.html holds a page that is not an earlier report" in refusal(f"{command} --report index.html")
    run(f"{command} --report index.html --force")


@pytest.mark.parametrize("command", HEAD_COMMANDS)
@pytest.mark.parametrize("name", ["head/held_out.jsonl", "link.jsonl"])
def test_no_head_replaces_its_input(command, name, refusal):
    write_table(api_rows(300), "head/held_out.jsonl")
    Path("link.jsonl").symlink_to("head/held_out.jsonl")
    assert "head/held_out.jsonl is also the input" in refusal(f"{command} --data {name} --out head")


@pytest.mark.parametrize("command", HEAD_COMMANDS)
@pytest.mark.parametrize("name", ["README.md", "held_out.jsonl"])
def test_no_head_replaces_what_was_edited_beside_the_last(command, name, refusal):
    if name == "README.md":
        Path("head", name).write_text(Path("head", name).read_text() + "\nAsk Ann first.\n")
    else:
        edit(f"head/{name}", correct=not read_table(f"head/{name}")[0]["correct"])
    assert f"head/{name}" in refusal(f"{command} --data labelled.csv --out head")


def test_a_note_in_the_held_out_rows_is_kept(refusal):
    edit("head/held_out.jsonl", note="Ask Ann.")
    assert "head/held_out.jsonl" in refusal("fit --data labelled.csv --out head")


def test_no_table_takes_the_place_of_a_heads_own_files(refusal):
    for name in ("held_out.jsonl", "calibration_config.json", "seen_questions.json"):
        assert f"head/{name}" in refusal(f"score --model head --data labelled.csv --out head/{name}")


def test_a_head_is_replaced_while_its_labels_are_elsewhere(refusal):
    write_table(api_rows(120, seed=3), "other.csv")
    for name in ("labelled", "labelled", "other"):
        run(f"calibrate --data {name}.csv --out head")
    os.remove("other.csv")
    assert "head/held_out.jsonl holds the labels" in refusal("calibrate --data labelled.csv --out head")
    run("calibrate --data labelled.csv --out head --force")


def test_marks_in_a_heads_scored_rows_are_kept(refusal):
    edit("head/scored.jsonl", correct=not read_table("head/scored.jsonl")[0]["correct"])
    assert "head/scored.jsonl holds the labels of 1 row" in refusal("calibrate --data labelled.csv --out head")
    assert "head/scored.jsonl holds the labels" in refusal(f"calibrate --model {UNLOADABLE} --out head")


def test_force_replaces_an_edited_card_and_saving_in_python_keeps_it():
    Path("head/README.md").write_text("# Ann's head\n")
    workflows.fit("labelled.csv").save_pretrained("head")
    assert Path("head/README.md").read_text() == "# Ann's head\n"
    run("fit --data labelled.csv --out head --force")
    assert "Ann" not in Path("head/README.md").read_text()


def test_a_trainer_replaces_neither_its_input_nor_edited_rows():
    head, args = CalibrationHead(HeadConfig.without_backbone("token_probs")), EMCalibrationConfig("head")
    with pytest.raises(InputError, match=r"held_out\.jsonl is also the input\. Move it"):
        EMCalibrationTrainer(head, args, train_dataset="head/held_out.jsonl")
    edit("head/held_out.jsonl", correct=not read_table("head/held_out.jsonl")[0]["correct"])
    with pytest.raises(InputError, match="other rows or labels"):
        EMCalibrationTrainer(head, args, train_dataset="labelled.csv")
    with pytest.raises(InputError, match="other rows or labels"):
        head.save_pretrained("head")
    CalibrationHead.from_pretrained("head").save_pretrained("head")
