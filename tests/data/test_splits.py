from itertools import cycle

import numpy as np
import pytest

from rapcal_hf.data import Table
from rapcal_hf.data.splits import as_held_out, fold_ids, groups_of, question_key, split_by_question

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


def turns(*texts):
    return {"messages": [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]}


@pytest.mark.parametrize(
    "row",
    [
        lambda i: {"question": "What is the total?", "context": f"Invoice {i}"},
        lambda i: {"question": "What is the total?", "context": ["Terms", f"Invoice {i}"]},
        lambda i: {"question": "Which is prime?", "choices": ["2", f"{4 + 2 * i}"]},
        lambda i: turns("Pick a number.", f"{i}", "Is it even?"),
        lambda i: {"messages": [{"role": "system", "content": f"Invoice {i}"}, *turns("Total?")["messages"]]},
    ],
)
def test_one_question_in_many_settings_is_many_rows(row):
    rows = [row(i) for i in range(100)]
    assert len(set(map(question_key, rows + rows))) == 100
    assert len(split_by_question(rows, 0.2)[1]) == 20


@pytest.mark.parametrize("name", [int, float, str, lambda number: [number]])
def test_a_group_stays_together_and_so_does_a_question_that_two_groups_share(name):
    rows = [{"question": f"Q{i % 99}?", "group": name(i // 5)} for i in range(100)]
    folds = fold_ids(rows, 19).reshape(20, 5)
    assert (folds == folds[:, :1]).all()
    assert folds[0, 0] == folds[-1, 0]
    assert len(set(folds.ravel())) == 19
    held_out = split_by_question(rows, 0.2)[1]
    assert len(held_out) == 5 * len({index // 5 for index in held_out}) == 20
    assert questions(rows, held_out) == questions(rows[::-1], split_by_question(rows[::-1], 0.2)[1])


def test_blank_groups_join_nothing():
    rows = [{"raw_confidence": 0.5, "group": blank} for blank in (None, "", " ", float("nan")) * 5]
    assert groups_of(rows) is None
    assert len(split_by_question(rows, 0.5)[1]) == 10


def test_held_out_rows_are_marked_only_where_questions_repeat():
    assert as_held_out(ROWS[:5], among=ROWS[:40]) == ROWS[:5]
    first, repeat, single = as_held_out([ROWS[0], ROWS[40], ROWS[1]], among=ROWS)
    assert first["group"] == repeat["group"]
    assert single == ROWS[1] | {"largest_group": 3}


def test_rows_that_differ_in_a_tasks_own_input_column_are_different_questions():
    table = Table({"question": "What does it print?", "code": f"print({n // 2})"} for n in range(8))
    assert len(set(fold_ids(table, 4))) == 1
    table.input_columns = ("code",)
    folds = fold_ids(Table.concat([table[:4], table[4:].with_rows(table[4:])]), 4).tolist()
    assert (sorted(folds[::2]), folds[::2]) == ([0, 1, 2, 3], folds[1::2])


def test_the_keys_of_stored_heads_do_not_depend_on_the_input_columns():
    row = {"question": "Which?", "choices": ["a", "b"], "schema": {"type": "object"}, "code": None}
    assert question_key(row, ("choices", "schema", "code")) == '[[["user", "which", null]], "", ["a", "b"]]'
