import json
import re

import pytest

from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.data.splits import as_held_out, split_by_question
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
        "confidence at most 20% of the answers kept on questions like these are wrong, with each group's "
        "weight in a sample like this capped at 1 answer (a group shares a passage or a `group`).\n",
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


def test_repeats_are_separate_draws_and_are_pointed_out(caplog):
    assert threshold([row | {"question": "Why?"} for row in ROWS], max_error=0.2).threshold == 0.31
    assert "99 of the 100 labelled rows repeat" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"confidence": 0.9, "correct": 0.83}], "must be true or false"),
        ([{"confidence": 0.9}], "needs true labels"),
        ([{"question": "Why?", "correct": True}], "no `confidence` column"),
        ([*ROWS[:2], {"confidence": None, "correct": True}], "`confidence` is blank"),
        ([ROWS[0] | {"largest_group": "many"}], "row 2: `largest_group` must be a whole number"),
    ],
)
def test_unusable_rows_are_refused(run, rows, message):
    status, out, err = run(rows)
    assert (status, out) == (2, "")
    assert message in err


def test_a_threshold_names_its_head_and_gives_the_flags_to_copy(run):
    rows = [row | {"scored_by": "f00d"} for row in ROWS]
    out = run(rows)[1]
    assert "holds for the head f00d and no other" in out
    assert out.endswith(": --min-confidence 0.31 --scored-by f00d\n")
    assert json.loads(run(rows, "--json")[1])["scored_by"] == "f00d"


@pytest.mark.parametrize("other", ["beef", None])
def test_rows_of_two_heads_are_refused_by_row(run, other):
    status, _, err = run([*(row | {"scored_by": "f00d"} for row in ROWS), ROWS[0] | {"scored_by": other}])
    assert status == 2
    assert re.search(rf"rows.csv, row 2 by f00d, and .*row 102 by {other or 'one that is not named'}", err)


def test_another_columns_threshold_is_not_the_heads(run):
    rows = [row | {"scored_by": f"f{i}", "mine": row["confidence"]} for i, row in enumerate(ROWS)]
    result = json.loads(run(rows, "--json", "--confidence-column", "mine")[1])
    assert (result["threshold"], result["scored_by"]) == (0.31, None)


def test_rows_of_a_group_count_as_one_draw(run):
    rows = [row | {"passage": index // 20} for index, row in enumerate(ROWS)]
    result = json.loads(run(rows, "--json", "--group-column", "passage")[1])
    assert (result["threshold"], result["n"], result["n_groups"]) == (None, 100, 5)
    assert "100 labelled answers in 5 groups" in result["summary"]


def test_rows_that_share_a_passage_are_one_draw(run):
    def draws(context_of, *flags):
        rows = [row | {"question": f"Q{i}?", "context": context_of(i)} for i, row in enumerate(ROWS)]
        return json.loads(run(rows, "--json", *flags)[1])["n_groups"]

    assert draws(lambda i: f"Passage {i // 2}") == 50
    assert draws(lambda i: f"Passage {i // 2}", "--same-passages") == 100
    assert draws(lambda i: f"passage  {i // 2}" if i % 2 else f"Passage {i // 2}.") == 50
    assert draws(lambda i: [f"Passage {i // 4}", f"Another {i}", "The one manual"]) == 25
    assert draws(lambda i: "The one manual") == 100


@pytest.mark.parametrize("role", ["system", "tool"])
def test_a_passage_in_a_conversation_joins_its_rows_too(role):
    def turns(i):
        return [{"role": role, "content": f"Passage {i // 10}"}, {"role": "user", "content": f"Q{i}?"}]

    assert threshold([row | {"messages": turns(i)} for i, row in enumerate(ROWS)], max_error=0.2).n_groups == 10


def test_a_group_does_not_hide_a_shared_passage():
    rows = [row | {"group": f"asking {i // 2}", "context": f"Passage {i // 10}"} for i, row in enumerate(ROWS)]
    assert threshold(rows, max_error=0.2).n_groups == 10


def test_the_cap_is_stated_and_never_hides_a_large_wrong_group_of_the_sample(run):
    right = [{"confidence": 0.9, "correct": True}] * 200
    assert "capped at 1 answer " in run(right)[1]
    assert "capped at 8 answers " in run(right, "--largest-group", "8")[1]
    assert threshold(right, max_error=0.2, largest_group=100).threshold is None
    assert (
        threshold(right + [{"confidence": 0.9, "correct": False, "group": "a"}] * 60, max_error=0.2).threshold is None
    )


def test_rows_that_chose_among_epochs_need_more_evidence():
    rows = [{"confidence": 0.9, "correct": True}] * 18
    assert threshold(rows, max_error=0.2).threshold is not None
    found = threshold([row | {"chosen_among": 3} for row in rows], max_error=0.2)
    assert (found.threshold, found.confidence_level) == (None, 0.9)


def asked(question, correct, prediction="A"):
    return {"question": question, "prediction": prediction, "confidence": 0.9, "correct": correct}


def test_repeats_share_one_mark_and_keep_their_weight():
    rows = [asked(f"Q{i}?", True) for i in range(60)] + [asked("Hours?", False)] + [asked("hours", None)] * 29
    result = threshold([*rows, asked("Hours?", None, prediction="Another answer")], max_error=0.2)
    assert (result.threshold, result.n) == (None, 90)


def test_a_few_marks_in_a_large_table_are_not_spread_over_repeats(caplog):
    marked = [asked("Hours?", True)] * 5 + [asked(f"Q{i}?", i % 2 == 0) for i in range(15)]
    unmarked = [asked("Hours?", None)] * 100 + [asked(f"Other {i}?", None) for i in range(300)]
    result = threshold(marked + unmarked, max_error=0.2)
    assert (result.threshold, result.n) == (None, 20)
    assert "100 blank rows repeat a labelled answer" in caplog.text


def test_held_out_rows_allow_for_a_popular_question_that_went_to_training(caplog):
    rows = [asked("Hours?", False)] * 150 + [asked(f"Q{i}?", True) for i in range(300)]
    held_out = [rows[index] for index in split_by_question(rows, 0.15)[1]]
    assert threshold(held_out, max_error=0.1).threshold == 0
    assert threshold(as_held_out(held_out, among=rows), max_error=0.1).threshold is None
    assert "data has 150 rows" in caplog.text
