import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.data import Table, read_table, write_table
from rapcal_hf.data.labels import (
    answerable_of,
    check_answerable,
    error_spans_of,
    for_each_row,
    overlaps_no_error,
    spans_of,
    without_labels,
)
from rapcal_hf.errors import InputError

REPLY = "Lima 🦙. In Chile."
SPANS = [{"start": 0, "end": 7, "correct": True}, {"start": 8, "end": 17, "confidence": 0.25}]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
def test_labels_read_the_same_from_any_file(suffix, tmp_path):
    marked = {"prediction": REPLY, "spans": SPANS, "error_spans": [{"start": 11, "end": 16}], "answerable": False}
    write_table([marked, {"prediction": "Yes.", "error_spans": []}, {"prediction": "No."}], tmp_path / f"a.{suffix}")
    rows = read_table(tmp_path / f"a.{suffix}")
    assert for_each_row(rows, spans_of) == [SPANS, None, None]
    assert for_each_row(rows, error_spans_of) == [marked["error_spans"], [], None]
    assert for_each_row(rows, answerable_of) == [False, None, None]


@pytest.mark.parametrize(
    "given",
    [
        [[0, 4]],
        "[(0, 4)]",
        {"start": [0], "end": [4]},
        [{"start": 0.0, "end": "4"}],
        "[{'start': 0, 'end': 4, 'correct': None}]",
    ],
)
def test_offsets_may_come_in_other_layouts(given):
    assert spans_of({"prediction": REPLY, "spans": given}) == [{"start": 0, "end": 4}]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([{"start": 5, "end": 2}], "item 1 of `spans` is reversed"),
        ([{"start": 0, "end": 18}], "out of range.*17 characters"),
        ([{"start": -1, "end": 3}], "out of range"),
        ([{"start": 6, "end": 9}, {"start": 0, "end": 7}], "overlap"),
        ([{"start": 0.5, "end": 3}], "whole numbers"),
        ([{"start": True, "end": 3}], "whole numbers"),
        ([{"begin": 0, "end": 3}], "a `start` and an `end`"),
        ([{"start": 0, "end": 3, "correct": "maybe"}], "`correct` that must be true or false"),
        ("the second", "neither JSON"),
    ],
)
def test_bad_spans_are_rejected_with_their_row(spans, cause):
    rows = Table([{"prediction": REPLY}, {"prediction": REPLY, "spans": spans}], "log.csv")
    with pytest.raises(InputError, match=f"log.csv, row 2: .*{cause}"):
        for_each_row(rows, spans_of)


def test_a_scorer_is_shown_no_label():
    row = {"prediction": REPLY, "spans": SPANS, "error_spans": [], "answers": ["a"], "fields": {}, "answerable": 1}
    assert without_labels(row) == {"prediction": REPLY, "spans": [{"start": 0, "end": 7}, SPANS[1]]}
    assert without_labels({"prediction": "", "spans": "three"})["spans"] == "three"
    assert [without_labels({"fields": cell}) for cell in ("physics", '{"a": 1}')] == [{"fields": "physics"}, {}]


def test_a_stray_value_among_booleans_is_rejected():
    with pytest.raises(InputError, match="row 2: `answerable` must be true or false"):
        check_answerable([{"answerable": "no"}, {"answerable": "partly"}])


STRETCH = st.tuples(st.integers(0, 20), st.integers(1, 8)).map(lambda pair: range(pair[0], sum(pair)))


@settings(derandomize=True, max_examples=100)
@given(STRETCH, st.lists(STRETCH, max_size=3))
def test_a_span_is_wrong_if_it_overlaps_an_annotation(span, marks):
    shares = any(set(span) & set(mark) for mark in marks)
    assert overlaps_no_error(span.start, span.stop, [{"start": m.start, "end": m.stop} for m in marks]) != shares
