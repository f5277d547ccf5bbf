"""A copy of a file's text is as private as the file."""

import os
from pathlib import Path

import pytest

from rapcal_hf import CalibratedCausalLM, CalibrationHead, EMCalibrationConfig, EMCalibrationTrainer, workflows
from rapcal_hf.cli import main
from rapcal_hf.core.files import umask_of_file
from rapcal_hf.data import write_table
from rapcal_hf.teachers import TeacherConfig
from tests.release import work
from tests.support.mock_openai import chat_reply, mock_server
from tests.support.serving import api_rows
from tests.support.tiny import labelled_rows, tiny_model

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def _under_the_usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = os.umask(0o022)
    yield
    os.umask(usual)


def log(rows, mode):
    write_table(rows, "log.jsonl")
    os.chmod("log.jsonl", mode)
    return "log.jsonl"


def modes(*patterns):
    found = [[path.stat().st_mode & 0o777 for path in Path().glob(pattern)] for pattern in patterns]
    assert all(found), dict(zip(patterns, found, strict=True))
    return {mode for own in found for mode in own}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_every_copy_of_the_rows_has_their_permissions(mode):
    data = log([{**row, "correct": row["correct"] if n % 4 else None} for n, row in enumerate(api_rows(160))], mode)
    workflows.calibrate(data, out="calibrated")
    workflows.fit(data, out="fitted")
    workflows.recalibrate(data, model="fitted", out="corrected")
    CalibrationHead.from_pretrained("fitted").save_pretrained("copied")
    Path("scored.csv").touch(0o644)
    workflows.score(data, model="fitted", out="scored.csv")
    workflows.pick("scored.csv", out="picked.xlsx")
    workflows.grade("scored.csv", out="graded.parquet")
    workflows.evaluate("scored.csv", report="report.html")
    beside_heads = [
        f"{head}/*{name}*" for head in ("calibrated", "fitted", "corrected", "copied") for name in ("held", "seen")
    ]
    assert modes(*beside_heads, "calibrated/scored.jsonl", "*.csv", "*.xlsx", "*.parquet", "*.html") == {mode}
    assert modes("*/calibration_config.json", "*/README.md", "*/*.safetensors") == {0o644}


def test_unfinished_work_and_opinions_are_private_too(head_folder):
    data = log(labelled_rows(12), 0o600)
    with mock_server(lambda _: chat_reply("ba")) as server:
        workflows.adapt(data, model=tiny_model(), out="taught", teachers=server.url, teacher_config=TeacherConfig("m"))
    with work.counting_work(stop=True):
        workflows.score(data, model=head_folder, out="out.jsonl")
    trainer = EMCalibrationTrainer(tiny_model(), EMCalibrationConfig("trained"), train_dataset=data)
    trainer.save_model()
    assert modes("taught/.rapcal-opinions/*", "*.partial/*", "trained/.rapcal-work/*", "trained/seen*") == {0o600}


def test_a_head_is_as_private_as_the_examples_in_its_prompt(backbone_folder):
    write_table(labelled_rows(20), "rows.csv")
    examples = log([{"question": "ba de?", "answers": ["fi"]}], 0o600)
    assert (
        main(["fit", "--model", backbone_folder, "--data", "rows.csv", "--examples", examples, "--out", "head"]) == 0
    )
    assert (modes("head/*"), os.umask(0o022)) == ({0o600}, 0o022)


def test_the_group_of_another_file_is_not_the_users_own(monkeypatch):
    path = Path(log(api_rows(1), 0o640))
    monkeypatch.setattr(os, "getegid", lambda: path.stat().st_gid + 1)
    assert umask_of_file(path) == 0o077


def test_a_head_loads_for_someone_who_may_not_read_its_rows(head_folder, monkeypatch):
    expected = CalibratedCausalLM.from_pretrained(head_folder).score(labelled_rows(2))
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, *how: "held_out" not in str(path) and access(path, *how))
    model = CalibratedCausalLM.from_pretrained(head_folder)
    assert (model.head.record.held_out, model.score(labelled_rows(2))) == ([], expected)


@pytest.mark.parametrize("send", [False, True])
def test_a_sources_rows_go_to_another_machine_only_on_request(send):
    source, config = workflows.fit(api_rows(200)), TeacherConfig("large", send_source_rows=send)
    rows = [{**row, "question": f"a{n % 2} why{n}?", "prediction": "a0"} for n, row in enumerate(api_rows(10))]
    for row in source.record.held_out:
        row["question"] = f"de {row['question']}"
    with work.counting_work() as done:
        workflows.adapt(rows, source=source, teachers=work.API, teacher_config=config, disable_tqdm=True)
    assert done["requests"] == 10 + 40 * send
