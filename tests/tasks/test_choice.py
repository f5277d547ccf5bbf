import pytest

from rapcal_hf.data import read_table, write_table
from rapcal_hf.data.sample import mixed_sample
from rapcal_hf.errors import InputError
from rapcal_hf.tasks import Span, Task
from rapcal_hf.workflows import answer, grade

TASK = Task.named("choice", choices=["refund", "delivery"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"choices": ["a", "b", " a"]}, "the option 'a' 2 times"),
        ({"choices": ["café", "cafe\u0301"]}, "2 times"),
        ({"choices": ["a", " "]}, "option 2 of `choices` is empty"),
        ({"choices": ["a", None]}, "option 2 of `choices` is empty"),
        ({"choices": ["a"]}, "two or more texts"),
        ({"choices": "a|b"}, "two or more texts"),
        ({"choices": list(map(str, range(1001)))}, "over the limit of 1,000"),
        ({"choices": ["a", "b</think>c"]}, "marks a model's reasoning"),
        ({"choices": ["a", "b"], "answers": ["c"]}, "the gold answer 'c' is not one of the options: 'a', 'b'"),
        ({"choices": ["a", "b"], "answers": ["1"]}, "--answers-as index"),
        ({}, "it has no options. Give --choices"),
    ],
)
def test_a_bad_row_is_named_before_the_model_loads(row, message, tmp_path):
    rows = [{"question": "Fine?", "choices": ["yes", "no"]}, {"question": "Which?", **row}]
    with pytest.raises(InputError, match="row 2") as caught:
        answer(rows, model=tmp_path, task="choice")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"choices": ["a", "a"]}, "2 times"), ({"choices": "ab"}, "two or more"), ({"calibrator": "x"}, "ace-spline")],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Task.named("choice", **settings)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_options_survive_any_file(suffix, tmp_path):
    options = ["3.10", "a, b", 'say "no"', "AA", "Aa"]
    write_table([{"question": "Which?", "choices": options, "answers": ["Aa"]}], tmp_path / f"rows.{suffix}")
    (row,) = read_table(tmp_path / f"rows.{suffix}")
    assert (TASK.options(row), TASK.gold_positions(row)) == (options, [4])


def test_labelled_options_become_a_list_and_keep_their_labels():
    given = {"label": ["A", "B"], "text": ["Lima", "Cusco"]}
    assert TASK.with_options({"choices": given}) == {"choices": ["Lima", "Cusco"], "choices_original": given}
    assert TASK.with_options({"choices": '["Lima", "Cusco"]'}) == {"choices": ["Lima", "Cusco"]}


def test_options_with_commas_or_line_breaks_stay_apart():
    shown = TASK.shown({"question": "Where?", "choices": ["Lima, Peru", "La\nPaz"]})
    assert shown["question"] == "Options: Lima, Peru | La Paz\nText: Where?"


def test_a_conversation_is_asked_in_its_last_user_turn():
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user", "assistant")]
    contents = [turn["content"] for turn in TASK.shown({"messages": turns})["messages"]]
    assert contents == ["Hi", "Hi", "Options: refund, delivery\nText: Hi", "Hi"]


def test_an_option_is_not_right_for_beginning_like_the_gold():
    rows = [{"prediction": text, "answers": ["card"]} for text in ("card arrival", "Card", "cash")]
    assert [row["correct"] for row in grade(rows, choices=["card", "card arrival"])] == [False, True, False]


def test_another_reply_agrees_if_it_names_the_same_option():
    others = ("Delivery.", "B", "refund", "I cannot say")
    assert [TASK.agree({}, [Span(0, 8, "delivery")], other) for other in others] == [[1], [1], [0], [0]]


def test_the_bundled_rows_are_sound():
    rows = mixed_sample(TASK.sources)
    assert len({row["question"] for row in rows}) == len(rows) > 300
    assert all(len(TASK.gold_positions(row)) == 1 and row["origin"] == "model-written" for row in rows)
