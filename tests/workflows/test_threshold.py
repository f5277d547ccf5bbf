import json

import pytest

from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.workflows import threshold

ROWS = [{"confidence": 0.9, "correct": True}] * 60 + [{"confidence": 0.3, "correct": False}] * 40


@pytest.fixture
def run(tmp_path, capsys):
    def run(rows, *flags):
        write_table(rows, tmp_path / "rows.csv")
        status = main(["threshold", "--data", str(tmp_path / "rows.csv"), "--max-error", "0.2", *flags])
        return status, *capsys.readouterr()

    return run


def test_it_prints_one_sentence(run):
    assert run(ROWS) == (
        0,
        "Keep answers with confidence >= 0.31: that keeps 60.0% of the 100 labelled answers, and with 90% "
        "confidence at most 20% of the answers kept on questions like these are wrong.\n",
        "",
    )


def test_json_leaves_out_unlabelled_rows_and_counts_them(run):
    _, out, err = run([*ROWS, {"confidence": 0.5, "correct": None}], "--json")
    assert json.loads(out).items() >= {"threshold": 0.31, "n": 100, "n_kept": 60, "share_kept": 0.6}.items()
    assert "1 unlabelled of 101" in err


def test_no_threshold_is_a_result_and_not_an_error(run):
    status, out, _ = run(ROWS, "--json", "--confidence-level", "0.9999999")
    result = json.loads(out)
    assert (status, result["threshold"]) == (0, None)
    assert f"roughly {result['more_labels']} more labels" in result["summary"]


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        ({"flags": ["seen_in_training"]}, "trained on 100 of the 100"),
        ({"question": "Why?"}, "99 of the 100 labelled rows repeat"),
    ],
)
def test_rows_that_void_the_guarantee_are_warned_of(caplog, extra, warning):
    assert threshold([row | extra for row in ROWS], max_error=0.2).threshold == 0.31
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"confidence": 0.9, "correct": 0.83}], "must be true or false"),
        ([{"confidence": 0.9}], "needs true labels"),
        ([{"question": "Why?", "correct": True}], "no `confidence` column"),
        ([*ROWS[:2], {"confidence": None, "correct": True}], "`confidence` is blank"),
    ],
)
def test_unusable_rows_are_refused(run, rows, message):
    status, out, err = run(rows)
    assert (status, out) == (2, "")
    assert message in err
