import json

import pytest

from rapcal_hf.data.sample import SAMPLE_NAMES, sample_path
from rapcal_hf.errors import InputError
from rapcal_hf.grading.text import plain_tokens

SIZES = {"science": 690, "culture": 649, "places": 802, "works": 785}


def read_rows(name):
    return [json.loads(line) for line in sample_path(name).read_text(encoding="utf-8").splitlines()]


def padded_words(text):
    """Normalise text so that `in` finds whole words only."""
    return f" {' '.join(plain_tokens(text))} "


def test_sizes():
    assert {name: len(read_rows(name)) for name in SAMPLE_NAMES} == SIZES


def test_ids_and_questions_are_unique_across_all_sets():
    rows = [row for name in SAMPLE_NAMES for row in read_rows(name)]
    assert len({row["id"] for row in rows}) == len(rows)
    assert len({padded_words(row["question"]) for row in rows}) == len(rows)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_rows_are_short_questions_marked_as_model_written(name):
    for row in read_rows(name):
        assert set(row) == {"id", "question", "answers", "origin"}, row
        assert row["origin"] == "model-written", row
        assert row["question"].endswith("?"), row
        assert len(row["question"].split()) <= 16, row
        assert len(row["answers"][0].split()) <= 3, row
        assert all(answer.strip() for answer in row["answers"]), row


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_no_question_gives_away_its_answer(name):
    # A model that only echoed such a question would be graded as right.
    given_away = [
        (row["question"], answer)
        for row in read_rows(name)
        for answer in row["answers"]
        if padded_words(answer) in padded_words(row["question"])
    ]
    assert given_away == []


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"'history'.*science, culture, places, works"):
        sample_path("history")
