import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.cli import main
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.cascade import PairedAnswers
from rapcal_hf.workflows import cascade_threshold
from tests.support.pages import Page

SMALL = [{"id": n, "question": f"Q{n}?", "confidence": n / 200, "correct": n >= 60, "usd": 1} for n in range(200)]
LARGE = [{"id": n, "question": f"Q{n}?", "correct": n < 190, "usd": 10} for n in range(200)]
REQUEST = st.tuples(
    st.sampled_from([0, 0.3, 0.31, 1 - 1e-9, 1]), st.booleans(), st.booleans(), *[st.integers(1, 9)] * 2
)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(REQUEST, min_size=1, max_size=12))
def test_the_curve_and_the_threshold_are_what_a_gateway_would_do(requests):
    answers = PairedAnswers(*np.array(requests, dtype=float).T)
    curve = answers.curve()
    for threshold, _, accuracy, cost in zip(*curve, strict=True):
        correct, paid = answers.outcomes(threshold)
        assert (correct.mean(), paid.sum() / answers.large_cost.sum()) == pytest.approx((accuracy, cost))
    threshold = answers.threshold(None, 1)
    assert (threshold is None) == (answers.small_cost.sum() > answers.large_cost.sum())
    assert threshold is None or answers.outcomes(threshold)[1].sum() <= answers.large_cost.sum()


def test_the_command_spends_its_budget_and_plots_it(tmp_path, capsys):
    write_table(SMALL, tmp_path / "small.csv")
    write_table(LARGE, tmp_path / "large.csv")
    files = ["--data", str(tmp_path / "small.csv"), "--escalate-to", str(tmp_path / "large.csv")]
    flags = ["--cost-column", "usd", "--max-cost", "0.5", "--json", "--report", str(tmp_path / "r.html")]
    assert main(["threshold", *files, *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    # Two fifths fit the budget, less a standard error of sqrt(0.4 * 0.6 / 200) = 0.035.
    assert (result["threshold"], result["accuracy"], result["large_accuracy"]) == (0.365, 1, 0.95)
    assert result["cost"] == pytest.approx(0.465, abs=0.02)
    assert result["loss_interval"][0] < -0.05 < result["loss_interval"][1] < 0
    assert result["summary"] in Page(tmp_path / "r.html").texts


def test_rows_are_matched_by_question_where_ids_disagree(caplog):
    renumbered = [row | {"id": index} for index, row in enumerate(LARGE[:0:-1])]
    result = cascade_threshold(SMALL, escalate_to=renumbered, costs=(1, 10), max_loss=0)
    assert (result.n, result.threshold) == (199, 0.25)
    assert "Left out 1 of 200 requests" in caplog.text


def test_an_aim_that_no_threshold_meets_is_said():
    assert "No threshold keeps the cost" in str(
        cascade_threshold(SMALL, escalate_to=LARGE, costs=(6, 10), max_cost=0.5)
    )
    sure = [row | {"confidence": 1.0} for row in SMALL]
    assert "have a confidence of 1" in str(cascade_threshold(sure, escalate_to=LARGE, costs="usd"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"costs": (1, float("nan"))}, "two costs of 0 or more"),
        ({"costs": (1, 0)}, "costs nothing"),
        ({"costs": "question"}, "row 1: `question` must be a cost"),
        ({"max_cost": 0.5, "max_loss": 0.01}, "not both"),
        ({"max_loss": 2}, "max_loss to be a fraction"),
        ({"escalate_to": [{"id": "other", "correct": True}]}, "has its `id` or its question"),
        ({"escalate_to": [{"id": 1}]}, "Label both models' answers"),
    ],
)
def test_mistakes_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        cascade_threshold(SMALL, **{"escalate_to": LARGE, "costs": (1, 10), **changes})
