"""Replies that join the running batch, end at a stop, are read under a contrast, or must fit the window."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.backends.backend import Decoding, write_in_order
from rapcal_hf.backends.offsets import token_offsets
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.tasks import Task
from tests.support.scripted import TOKENIZERS, scripted_model
from tests.support.tiny import questions, tiny_model

SCRIPT = {":": {" ba": 0.7, " de": 0.3}, " ba": " fi", " fi": " go", " go": " ku"}


class Grounded(Task):
    fits_window = True

    def contrast(self, row):
        return {**row, "context": None} if row.get("context") else None


def finish(backend, writing):
    seen = []
    while not writing.done:
        backend.step()
        seen.append(writing.text)
    return seen, writing.trace()


@pytest.mark.parametrize("style", TOKENIZERS)
@pytest.mark.parametrize(
    ("stop", "text"), [("fi go", "ba"), ("o", "ba fi g"), (" ku", "ba fi go"), ("fi x", "ba fi go ku")]
)
def test_a_stop_ends_a_reply_and_is_never_streamed(style, stop, text):
    model = scripted_model(SCRIPT, TOKENIZERS[style](), max_new_tokens=8)
    seen, trace = finish(model.backend, model.backend.start({"question": "de?"}, Task(), Decoding(), stop=[stop]))
    assert (trace.text, trace.flags) == (text, ())
    assert all(later.startswith(earlier) for earlier, later in pairwise([*seen, text]))


def test_the_likeliest_tokens_are_noted_for_each_token():
    model = scripted_model(SCRIPT, TOKENIZERS["bytes"](), max_new_tokens=8)
    writing = model.backend.start({"question": "de?"}, Task(), Decoding(), top_logprobs=2)
    finish(model.backend, writing)
    (_, log_prob, top), *others = writing.logprobs
    assert [(model.tokenizer.decode(token), round(math.exp(p), 3)) for token, p in top] == [(" ba", 0.7), (" de", 0.3)]
    assert (log_prob, len(others), writing.completion_tokens) == (pytest.approx(top[0][1]), 3, 4)


def test_a_reply_and_its_contrast_are_the_same_however_they_are_made():
    backend, task = tiny_model().backend, Grounded()
    rows = Table({"question": q, "context": "ba de fi " * (n % 3)} for n, q in enumerate(questions(6)))
    written = write_in_order(backend, rows, task, Decoding())
    answered = rows.with_rows({**row, "prediction": trace.text} for row, trace in zip(rows, written, strict=True))
    bare = backend.read(answered.with_rows({**row, "context": None} for row in answered), task)
    writings = []
    for row in rows:  # Each joins while those before it run.
        writings.append(backend.start(row, task, Decoding()))
        backend.step()
    joined = [finish(backend, writing)[1] for writing in writings]
    for row, without, *traces in zip(rows, bare, written, backend.read(answered, task), joined, strict=True):
        for trace in traces:
            np.testing.assert_allclose(trace.statistics, traces[0].statistics, atol=1e-4)
            if row["context"]:
                np.testing.assert_allclose(trace.contrast, without.statistics, atol=1e-4)
            else:
                assert trace.contrast is None


def test_a_passage_that_is_too_long_is_cut_and_flagged_only_where_the_task_allows():
    backend = scripted_model(SCRIPT, TOKENIZERS["bytes"](), positions=128, max_new_tokens=500).backend
    rows = Table({"question": "de?", "context": ["ba de " * count, "fi"]} for count in (3, 400))
    written = write_in_order(backend, rows, Grounded(), Decoding())
    read = backend.read(rows.with_rows({**row, "prediction": "ba"} for row in rows), Grounded())
    for traces in written, read:
        assert [trace.flags for trace in traces] == [(), ("context_truncated",)]
    assert {trace.text for trace in written} == {"ba fi go ku"}
    with pytest.raises(InputError, match=r"row 2: .*too long"):
        write_in_order(backend, rows, Task(), Decoding(max_new_tokens=4))


@pytest.mark.parametrize("style", TOKENIZERS)
def test_offsets_put_each_token_where_its_characters_are(style):
    tokenizer = TOKENIZERS[style]()

    @settings(derandomize=True, max_examples=40, deadline=None)
    @given(st.lists(st.sampled_from([" ba", " de", "🦙", "e\u0301", "猫", "\n", ".", "  "]), max_size=20))
    def check(pieces):
        text = "fi" + "".join(pieces) + " go"
        tokens = tokenizer.encode(text, add_special_tokens=False)
        offsets = token_offsets(tokenizer, tokens, 0, len(text))
        assert "".join(text[start:end] for start, end in offsets) == text
        for count, (start, end) in enumerate(offsets, 1):
            assert start == end or tokenizer.decode(tokens[:count]) == text[:end]

    check()
