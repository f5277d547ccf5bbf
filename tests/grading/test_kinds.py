"""The default grader on model-written answers of each hard kind, and the properties of its numbers."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.grading.graders import GRADER_NAMES, get_grader
from rapcal_hf.grading.rows import grade_rows

grade = get_grader()
quick = settings(derandomize=True, deadline=None, max_examples=100)

CASES = list(map(json.loads, Path(__file__).with_name("kinds.jsonl").read_text(encoding="utf-8").splitlines()))
BEYOND_THE_RULES = {
    "Canberra/Sydney",
    "down 3.5%",
    "- 15",
    "Mars? I doubt it.",
    "Ask someone else, I am not the one to know.",
    "a fortnight",
    "nine in the morning",
    "Mary Shelley, although Bram Stoker is often named.",
    "As an AI, I can't count to 8.",
    "Ei Helsinki vaan Turku.",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_each_kind(case):
    predictions = case["right"] + case["wrong"]
    rows = grade_rows([{**case, "prediction": text} for text in predictions])
    missed = {row["prediction"] for row in rows if row["correct"] != (row["prediction"] in case["right"])}
    assert missed == BEYOND_THE_RULES.intersection(predictions)


@quick
@given(st.integers(-(10**12), 10**12).filter(bool), st.sampled_from(GRADER_NAMES))
def test_every_grader_reads_a_number_by_its_value(number, name):
    grader = get_grader(name)
    assert all(grader(text, [str(number)]) for text in (f"{number:,}", f"{number}.0", f"{number:.12e}"))
    assert not any(grader(text, [str(number)]) for text in (str(-number), f"{number}.5", f"{number}0"))


@quick
@given(st.integers(1, 99), st.sampled_from([2, 4, 5, 8, 10, 20, 25]))
def test_a_fraction_is_its_decimal(numerator, denominator):
    value = Fraction(numerator, denominator)
    assert grade(str(value), [str(float(value))])
    assert not grade(str(value + 1), [str(float(value))])


@quick
@given(st.integers(1, 999), st.sampled_from([("km", "m", 1000), ("hours", "minutes", 60), ("dollars", "cents", 100)]))
def test_a_quantity_converts_exactly(number, units):
    large, small, ratio = units
    assert grade(f"{number * ratio} {small}", [f"{number} {large}"])
    assert not any(grade(f"{other} {small}", [f"{number} {large}"]) for other in (number, number * ratio + 1))


@quick
@given(st.permutations(["0", "1", "2", "3", "10", "neon"]), st.integers(0, 5))
def test_an_option_is_never_taken_for_the_one_that_spells_its_position(choices, chosen):
    prediction = f"It is {choices[chosen]}."
    assert [gold for gold in choices if grade(prediction, [gold], "Which?", choices)] == [choices[chosen]]


PIECES = (
    r"A b (A) A. B. 1. 2. 1/0 0 -3 minus point half a per square km $ % 7:00 10^ 1e99 , not or no #### \boxed{ } 十"
)
awkward = st.lists(st.sampled_from([*PIECES.split(), "\n"]), max_size=6).map(" ".join)


@quick
@given(awkward, awkward, awkward, st.lists(awkward, max_size=3))
def test_no_mixture_of_kinds_raises(prediction, gold, question, choices):
    assert grade(prediction, [gold], question, choices) in (True, False)
