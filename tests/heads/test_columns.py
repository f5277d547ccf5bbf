import math

import numpy as np
import pytest

from rapcal_hf.core.trace import ENTROPY, RUNNER_UP
from rapcal_hf.data import Table, read_table, write_table
from rapcal_hf.data.completions import Completion, completion_columns
from rapcal_hf.errors import InputError
from rapcal_hf.readers.columns import traces_in_column
from tests.support.mock_openai import chat_reply, token, with_top_logprobs
from tests.support.toy_task import WordList

ROW = {
    "prediction": "ba de",
    "token_probs": [0.5, 1.0],
    "token_offsets": [[0, 2], [2, 5]],
    "top_probs": [[0.25, 0.5], [1]],
}


def trace_of(rows):
    return traces_in_column(rows, "top_probs", WordList())[0]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
def test_the_statistics_come_from_the_listed_tokens_in_any_file(tmp_path, suffix):
    write_table([ROW], tmp_path / f"rows.{suffix}")
    trace = trace_of(read_table(tmp_path / f"rows.{suffix}"))
    assert trace.statistics[:-1, ENTROPY] == pytest.approx([1.5 * math.log(2), 0], abs=1e-8)
    assert np.exp(trace.statistics[:-1, RUNNER_UP]) == pytest.approx([0.25, 0], abs=1e-8)
    assert [trace.tokens_of(span) for span in trace.spans] == [range(1), range(1, 2)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"top_probs": None}, "`top_probs` is blank.*--top-logprobs"),
        ({"top_probs": [0.5, 1]}, "`top_probs` must hold a list of numbers for each token"),
        ({"top_probs": "[[0.5], ["}, "`top_probs`"),
        ({"top_probs": [[0.5]]}, "`top_probs` describes 1 tokens"),
        ({"top_probs": [[0.5], [-0.7]]}, "`top_probs` item 2"),
        ({"top_probs": [[0.5, math.nan], [1]]}, "`top_probs` item 1"),
        ({"token_offsets": [[0, 2], [2, 6]]}, "`token_offsets` item 2"),
    ],
    ids=range(7),
)
def test_columns_that_do_not_fit_are_refused_with_their_row(change, words):
    with pytest.raises(InputError, match=f"row 2: {words}"):
        trace_of(Table([ROW, {**ROW, **change}]))


def test_only_the_five_likeliest_of_the_answers_own_tokens_are_kept():
    many = with_top_logprobs("Lima", 0.5, **{str(rank): 0.5 / 2**rank for rank in range(7, 0, -1)})
    reply = Completion.parse(chat_reply("Lima\n", [many, with_top_logprobs("\n")]))
    assert reply.top_columns(reply.final_answer()) == {"top_probs": [pytest.approx([1 / 2**n for n in range(1, 6)])]}


def test_a_stored_reply_of_several_words_keeps_its_offsets():
    reply = chat_reply("It is. So be", [token(text) for text in ("It", " is", ".", " So", " be")])
    assert completion_columns(reply)["token_offsets"] == [[0, 2], [2, 5], [5, 6], [6, 9], [9, 12]]
