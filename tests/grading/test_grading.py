import numpy as np
import pytest

from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import get_grader
from rapcal_hf.grading.word_overlap import rouge_l, token_f1


@pytest.mark.parametrize(
    ("name", "prediction", "gold", "expected"),
    [
        ("exact", "The Café!", "cafe", True),
        ("exact", "a cafe in Paris", "cafe", False),
        ("exact", "?", "+-*/", False),
        ("exact", "+-*/", "+-*/", True),
        ("contains", "a cafe in Paris", "cafe", True),
        ("contains", "1984", "1", False),
        ("contains", "york is new", "new york", False),
        ("contains", "Paris", "🍕", False),
        ("contains", "首都是北京", "北京", True),
        ("f1", "Einstein", "Albert Einstein", True),
        ("f1:0.8", "Einstein", "Albert Einstein", False),
        ("rouge-l", "Einstein was his last name", "Einstein", True),
        ("rouge-l:0.5", "Einstein was his last name", "Einstein", False),
    ],
)
def test_classic_graders(name, prediction, gold, expected):
    assert get_grader(name)(prediction, [gold], "") is expected


def test_f1_ignores_order_and_rouge_does_not():
    assert token_f1("blue red green green", "red green blue") == pytest.approx(6 / 7)
    assert rouge_l("blue red green green", "red green blue") == pytest.approx(4 / 7)


def test_a_function_gets_the_final_answer_and_as_many_arguments_as_it_takes():
    calls = []
    for function in (
        lambda prediction, answers: not calls.append((prediction, answers)),
        lambda p, a, q: np.bool_(not calls.append(q)),
        lambda p, a, question="": int(not calls.append(question)),
        lambda p, a, tolerance=0.1: not calls.append(tolerance),
    ):
        assert get_grader(function)("<think>x</think>4", "four", "2 + 2?") is True
    assert calls == [("4", ["four"]), "2 + 2?", "2 + 2?", 0.1]


@pytest.mark.parametrize("verdict", [0.7, "no", None])
def test_a_verdict_that_is_no_bool_is_rejected(verdict):
    with pytest.raises(InputError, match="must return True or False"):
        get_grader(lambda prediction, answers: verdict)("a", ["a"])


def test_a_function_is_found_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "length_grader.py").write_text("def same(p, answers):\n    return len(p) == len(answers[0])\n")
    monkeypatch.chdir(tmp_path)
    grader = get_grader("length_grader:same")
    assert (grader.name, grader("abc", ["xyz"]), grader("ab", ["xyz"])) == ("length_grader:same", True, False)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("fuzzy", "Choose default, exact"),
        ("f1:80", "cut-off"),
        ("f1:high", "cut-off"),
        ("no_such_module:grade", "Could not import"),
        ("json:no_such_function", "has no function"),
        (lambda prediction: True, "must take"),
    ],
)
def test_a_bad_grader_says_what_to_do(spec, message):
    with pytest.raises(InputError, match=message):
        get_grader(spec)
