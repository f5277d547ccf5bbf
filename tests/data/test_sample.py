import json
import re
from collections import Counter

import pytest

from rapcal_hf.data.sample import SAMPLE_NAMES, mixed_sample, sample_path
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader
from rapcal_hf.grading.text import plain_tokens


def read_rows(name):
    return [json.loads(line) for line in sample_path(name).read_text(encoding="utf-8").splitlines()]


def padded_words(text):
    """Normalise text so that `in` finds whole words only."""
    return f" {' '.join(plain_tokens(text))} "


def is_comparison(row):
    """Its question names the answer as one of several options."""
    return row["id"].startswith("multi_step") and " or " in row["question"]


def test_the_readme_gives_each_sets_size():
    readme = sample_path("science").with_name("README.md").read_text(encoding="utf-8")
    listed = {name: int(size) for name, size in re.findall(r"^\| `(\w+)` \| (\d+) \|", readme, re.MULTILINE)}
    assert set(SAMPLE_NAMES) <= set(listed)
    assert listed == {name: len(read_rows(name)) for name in listed}


def test_ids_and_questions_are_unique_across_all_sets():
    rows = [row for name in SAMPLE_NAMES for row in read_rows(name)]
    assert len({row["id"] for row in rows}) == len(rows)
    assert len({padded_words(row["question"]) for row in rows}) == len(rows)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_rows_are_short_questions_marked_as_model_written(name):
    on_passages = {"context", "group", "answerable"} if name == "passages" else set()
    for row in read_rows(name):
        assert set(row) == {"id", "question", "answers", "origin"} | on_passages, row
        assert row["origin"] == "model-written", row
        assert len(row["question"].split()) <= 20, row
        assert bool(row["answers"]) == row.get("answerable", True), row
        assert all(0 < len(answer.split()) <= 5 for answer in row["answers"]), row


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_no_question_gives_away_its_answer(name):
    # A model that only echoed such a question would be graded as right.
    given_away = [
        (row["question"], answer)
        for row in read_rows(name)
        for answer in row["answers"]
        if padded_words(answer) in padded_words(row["question"]) and not is_comparison(row)
    ]
    assert given_away == []


def test_a_comparison_is_answered_by_exactly_one_of_its_options_and_not_by_an_echo():
    grader = get_grader()
    rows = list(filter(is_comparison, read_rows("multi_step")))
    assert rows
    for row in rows:
        question, answers = row["question"], row["answers"]
        _, *options = re.split(r"[,:] | or ", question.rstrip("?"))
        assert sum(grader(option, answers, question) for option in options) == 1, row
        assert not grader(question, answers, question), row


def test_a_mixed_sample_is_even_until_a_set_runs_out():
    rows = mixed_sample(["science", "yes_no", "culture"], 270)
    assert Counter(row["id"].split("-")[0] for row in rows) == {"science": 100, "yes_no": 70, "culture": 100}


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"'history'.*science, culture, places, works"):
        sample_path("history")
