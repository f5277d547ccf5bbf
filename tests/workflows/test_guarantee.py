"""The guide's steps to a threshold, from end to end, with a head that needs no backbone."""

import subprocess
import sys

import numpy as np
import pytest

from rapcal_hf import workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from scripts import simulate_groups
from scripts.simulate_threshold import fit_source_head, made_up, made_up_traffic, simulate


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    return fit_source_head(tmp_path_factory.mktemp("source"), np.random.default_rng(0))


def test_the_guides_steps_keep_a_promise_that_careless_ones_break(head):
    kinds = made_up_traffic(np.random.default_rng(0))
    names = ("one popular wrong answer", "passages of 5 questions", "ties (eleven scores)", "stale scores")
    totals = [simulate(kinds[name], head, draws=3, fits=0) for name in names]
    assert sum(total["guide"]["broken"] for total in totals) <= 1
    assert sum(total["guide"]["found"] for total in totals) >= 9
    assert sum(total["careless"]["broken"] for total in totals) >= 4


def test_a_head_that_is_not_the_rows_is_refused_at_every_step(head, tmp_path):
    traffic, new = made_up(np.random.default_rng(0)), tmp_path / "new"
    scored = workflows.score(traffic.log(400, np.random.default_rng(0)), model=head)
    first = [row | {"correct": traffic.label(row)} for row in workflows.pick(scored, n=200, model=head)]
    old = workflows.threshold(first, max_error=0.3, model=head)
    workflows.recalibrate(first, model=head, out=new)

    with pytest.raises(InputError, match=f"scored by the head {old.scored_by}, and .*new is"):
        workflows.pick(scored, exclude=[first], model=new)
    with pytest.raises(InputError, match="rapcal score --model"):
        workflows.threshold(first, max_error=0.3, model=new)
    with pytest.raises(InputError, match="does not say which head"):
        workflows.threshold([row | {"scored_by": None} for row in first], max_error=0.3, model=head)
    with pytest.raises(InputError, match="different heads"):
        workflows.threshold(first + workflows.score(first, model=new), max_error=0.3)


def test_the_printed_flags_fit_the_head_that_was_certified_and_no_other(head, tmp_path, capsys):
    assert main(["threshold", "--data", f"{head}/held_out.jsonl", "--max-error", "0.5"]) == 0
    flags = capsys.readouterr().out.splitlines()[-1].partition(": ")[2].split()
    workflows.recalibrate(f"{head}/held_out.jsonl", model=head, out=tmp_path / "new")
    score = ["score", "--data", f"{head}/held_out.jsonl", "--out", str(tmp_path / "out.jsonl"), *flags, "--model"]
    assert (main([*score, head]), main([*score, str(tmp_path / "new")])) == (0, 2)
    assert main(["threshold", "--data", str(tmp_path / "new" / "held_out.jsonl"), "--max-error", "0.5"]) == 2
    assert "flag out_of_fold" in capsys.readouterr().err


def test_held_out_rows_certify_nothing_where_a_popular_answer_is_wrong(tmp_path):
    rows = [{"question": f"Q{i}?", "raw_confidence": 0.9, "correct": i % 50 > 0} for i in range(400)]
    workflows.fit(rows + [{"question": "Hours?", "raw_confidence": 0.9, "correct": False}] * 300, out=tmp_path)
    assert np.mean([row["correct"] for row in read_table(tmp_path / "held_out.jsonl")]) > 0.95
    assert workflows.threshold(tmp_path / "held_out.jsonl", max_error=0.2).threshold is None


def test_one_question_about_many_contexts_is_fitted_as_many_rows():
    rows = [
        {"question": "The total?", "context": f"Invoice {i}", "raw_confidence": i / 110, "correct": i % 7 < i / 14}
        for i in range(110)
    ]
    fitted = workflows.fit(rows[:100])
    assert fitted.config.training["held_out"]["n"] == 20
    assert sum("seen_in_training" in row["flags"] for row in workflows.score(rows, model=fitted)) == 80


def test_checking_the_head_loads_no_torch(head, tmp_path):
    write_table([row | {"correct": None} for row in read_table(f"{head}/held_out.jsonl")], tmp_path / "rows.csv")
    commands = [
        ["threshold", "--data", f"{head}/held_out.jsonl", "--max-error", "0.5", "--model", head],
        ["pick", "--data", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "picked.csv"), "--model", head],
    ]
    failed = f"any(map(main, {commands!r})) or 'torch' in sys.modules"
    subprocess.run(
        [sys.executable, "-c", f"import sys; from rapcal_hf.cli import main; sys.exit({failed})"], check=True
    )


@pytest.mark.parametrize(
    ("name", "least_found"), list(zip(simulate_groups.CASES, [0, 0, 15, 3, 0, 3, 0, 15], strict=True))
)
def test_the_stated_promise_is_kept_where_answers_come_in_groups(name, least_found):
    totals = simulate_groups.simulate(simulate_groups.CASES[name], draws=20, population=10_000)
    assert totals["broken"] <= 2
    assert totals["found"] >= least_found


def traffic_of(count, seed, questions=10**9, **columns):
    """Askings of questions, of which the first are the most asked."""
    rng = np.random.default_rng(seed)
    asked = rng.integers(questions, size=count) if questions > 1000 else rng.zipf(1.2, count) % questions
    return [
        {"question": f"Q{q}?", "prediction": "A", "raw_confidence": (q % 9 + 1) / 10, "correct": bool(q % 9 > 1)}
        | {name: f"{prefix}-{number}" for name, prefix in columns.items()}
        for number, q in enumerate(asked.tolist())
    ]


@pytest.mark.parametrize("columns", [{}, {"id": "first"}])
@pytest.mark.parametrize("questions", [40, 10**9])
def test_the_training_file_is_refused_and_later_askings_are_not(questions, columns, tmp_path):
    training = traffic_of(400, 0, questions, **columns)
    workflows.fit(training, out=tmp_path)
    later = traffic_of(400, 1, questions, **dict.fromkeys(columns, "later"))
    for model in (None, tmp_path):
        with pytest.raises(InputError, match=r"The head was trained on \d+ of the 400 labelled rows"):
            workflows.threshold(workflows.score(training, model=tmp_path), max_error=0.2, model=model)
        assert workflows.threshold(workflows.score(later, model=tmp_path), max_error=0.2, model=model).threshold


def test_training_rows_in_another_order_are_refused_unless_their_ids_are_new(tmp_path):
    workflows.fit(training := traffic_of(200, 0), out=tmp_path)
    for rows, model in ((training[::-1], None), (training[::-1] + training[:60], tmp_path)):
        with pytest.raises(InputError, match="repeat too seldom"):
            workflows.threshold(workflows.score(rows, model=tmp_path), max_error=0.2, model=model)
    again = workflows.score(traffic_of(200, 0, id="later"), model=tmp_path)
    assert workflows.threshold(again, max_error=0.2, model=tmp_path).threshold


def test_a_few_training_rows_cannot_carry_a_threshold():
    new = [{"confidence": 0.9, "correct": number % 5 > 0} for number in range(110)]
    own = [{"confidence": 0.9, "correct": True}] * 100
    assert workflows.threshold(new + own, max_error=0.2).threshold is not None
    assert (
        workflows.threshold(new + [row | {"flags": ["training_row"]} for row in own], max_error=0.2).threshold is None
    )


def test_held_out_rows_share_no_passage_with_the_training_rows():
    rows = [row | {"context": f"Passage {number // 5}"} for number, row in enumerate(traffic_of(200, 0))]
    held_out = [row["context"] for row in workflows.fit(rows).record.held_out]
    assert len(held_out) == 5 * len(set(held_out)) == 40
