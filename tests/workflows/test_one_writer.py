"""Two runs never share an output, and a killed one does not stand in the next one's way."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rapcal_hf import CalibrationHead, workflows
from rapcal_hf.core.lock import claim
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from tests.support.serving import api_rows

ROWS = [{**row, "answers": ["a1"], "confidence": row["token_probs"][0]} for row in api_rows(40)]
HOLDER = """
import sys
from rapcal_hf.core.lock import claim
with claim(sys.argv[1]):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def head():
    return workflows.fit(ROWS, disable_tqdm=True)


@pytest.fixture
def writers(head, head_folder):
    unmarked = [{**row, "correct": None} for row in ROWS]
    return {
        "answer.csv": lambda out: workflows.answer([{"question": "ba?"}], model=head_folder, out=out),
        "score.csv": lambda out: workflows.score(ROWS, model=head, out=out),
        "grade.csv": lambda out: workflows.grade(ROWS, out=out),
        "pick.csv": lambda out: workflows.pick(unmarked, n=3, out=out),
        "report.html": lambda out: workflows.evaluate(ROWS, report=out, n_resamples=10),
        "fit": lambda out: workflows.fit(ROWS, out=out, disable_tqdm=True),
        "adapt": lambda out: workflows.adapt(ROWS, out=out, disable_tqdm=True),
        "recalibrate": lambda out: workflows.recalibrate(ROWS, model=CalibrationHead(head.config), out=out),
        "save": head.save_pretrained,
    }


@pytest.mark.parametrize(
    "name", ["answer.csv", "score.csv", "grade.csv", "pick.csv", "report.html", "fit", "adapt", "recalibrate", "save"]
)
def test_a_second_writer_is_refused_and_then_finds_no_lock(tmp_path, writers, name):
    out = tmp_path / name
    if not out.suffix:
        out.mkdir()
    with claim(out), ThreadPoolExecutor() as other:
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(InputError, match=f"Another run is writing .*{name}"):
            other.submit(writers[name], out).result()
        assert sorted(tmp_path.rglob("*")) == before
    writers[name](out)
    assert not list(tmp_path.rglob("*lock*"))


def test_a_run_holds_its_folder_from_start_to_end(tmp_path):
    def source(rows):
        with ThreadPoolExecutor() as other, pytest.raises(InputError, match="Another run is writing"):
            other.submit(workflows.fit, ROWS, out=tmp_path / "head").result()
        return [row["confidence"] for row in rows]

    workflows.adapt(ROWS, source=source, out=tmp_path / "head", disable_tqdm=True)
    assert CalibrationHead.from_pretrained(tmp_path / "head").config.training["stage"] == "adapt"


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_another_process_holds_the_output_under_any_name_until_it_is_killed(tmp_path, head):
    write_table([{"id": "earlier"}], tmp_path / "out.csv")
    (tmp_path / "link.csv").symlink_to("out.csv")
    command = [sys.executable, "-c", HOLDER, tmp_path / "link.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(InputError, match="Another run is writing"):
            workflows.score(ROWS, model=head, out=tmp_path / "out.csv")
        holder.kill()
        holder.wait()
    workflows.score(ROWS, model=head, out=tmp_path / "out.csv")
    assert (len(read_table(tmp_path / "out.csv")), sorted(os.listdir(tmp_path))) == (40, ["link.csv", "out.csv"])
