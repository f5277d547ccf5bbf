import numpy as np
import pytest

from rapcal_hf.data.splits import fold_ids, question_key, split_by_question

ROWS = [{"question": f"Question {index % 40}?"} for index in range(100)]


def questions(rows, indices):
    return {rows[index]["question"] for index in indices}


def test_spellings_of_a_question_share_a_key():
    conversation = {"messages": [{"role": "user", "content": "who is it"}, {"role": "assistant", "content": "I"}]}
    assert question_key({"question": " Who  is it ?"}) == question_key(conversation) == "who is it"
    assert question_key({"question": "2+2?"}) != question_key({"question": "2-2?"})
    assert question_key({"token_probs": [0.1]}) != question_key({"token_probs": [0.2]})


@pytest.mark.parametrize("seed", range(3))
def test_repeats_never_straddle_a_split(seed):
    train, held_out = split_by_question(ROWS, 0.2, seed)
    assert sorted(train + held_out) == list(range(100))
    assert not questions(ROWS, train) & questions(ROWS, held_out)
    assert abs(len(held_out) - 20) <= 1


def test_the_split_depends_on_the_seed_and_not_on_the_order():
    def held_out(rows, seed):
        return questions(rows, split_by_question(rows, 0.2, seed)[1])

    assert held_out(ROWS, 0) == held_out(ROWS[::-1], 0) != held_out(ROWS, 1)


def test_small_tables_keep_a_row_on_each_side_where_they_can():
    assert split_by_question([{"question": "a"}] * 3, 0.5, 0) == ([0, 1, 2], [])
    assert split_by_question(ROWS[:2], 0.0, 0) == ([0, 1], [])
    for fraction in (0.01, 0.99):
        assert [len(side) for side in split_by_question(ROWS[:2] * 5, fraction, 0)] == [5, 5]


def test_rows_without_a_question_are_split_singly():
    assert len(split_by_question([{"raw_confidence": 0.5}] * 10, 0.3, 0)[1]) == 3


def test_folds_are_even_and_keep_repeats_together():
    folds = fold_ids(ROWS, 5, 0)
    assert np.bincount(folds).tolist() == [20] * 5
    assert folds[:60].tolist() == folds[40:].tolist()
