import math

import pytest

from rapcal_hf.backends.api_replies import PROBABILITY_FLOOR, Reply
from rapcal_hf.backends.endpoints import RequestError
from tests.support.mock_openai import chat_reply, token


def columns(body, first_line_only=True):
    return Reply.parse(body).columns(first_line_only)


def plain_reply(text, tokens, probabilities):
    logprobs = {"tokens": tokens, "token_logprobs": [math.log(p) for p in probabilities]}
    return {"choices": [{"text": text, "logprobs": logprobs, "finish_reason": "length"}]}


OTHER = 0.11
HALVES = [token("", 0.9, bytes=[230, 157]), token("", 0.8, bytes=[177])]
SHAPES = {
    "llama.cpp's empty end token": ("Paris", chat_reply("Paris", [token("Par", 0.9), token("is", 0.8), token("")])),
    "the answer is inside vLLM's end token": (
        "end",
        chat_reply("end", [token("e", 0.9), token("nd", 0.8), token("<|im_end|>", OTHER)]),
    ),
    "the answer looks like an end token": ("a <br>", chat_reply("a <br>", [token("a ", 0.9), token("<br>", 0.8)])),
    "reasoning in the content": (
        "Lima",
        chat_reply(
            "<think>Lima?\n</think>\n\nLima",
            [*map(token, ["<think>", "Lima", "?\n", "</think>", "\n\n"]), token("Li", 0.9), token("ma", 0.8)],
        ),
    ),
    "reasoning only among the tokens": (
        "Lima",
        chat_reply("Lima", [token("Lima", OTHER), token("!"), token(" Li", 0.9), token("ma", 0.8)], reasoning="Lima!"),
    ),
    "a character in two tokens": ("東", chat_reply("東", HALVES)),
    "the same, as OpenAI's plain endpoint spells it": (
        "東",
        plain_reply("東\n", ["bytes:\\xe6\\x9d", "bytes:\\xb1", "\n"], [0.9, 0.8, OTHER]),
    ),
    "the same, garbled": (
        "a東",
        plain_reply("\na東\nQ", ["\n", "a\ufffd", "\ufffd", "\n", "Q"], [OTHER, 0.9, 0.8, OTHER, OTHER]),
    ),
    "a base model that runs on": (
        "(x)",
        plain_reply(" (x)\nQ: (x)", [" (x", ")\n", "Q:", " (x)"], [0.9, 0.8, OTHER, OTHER]),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_answers_own_tokens_count(shape):
    text, body = SHAPES[shape]
    assert columns(body) == {
        "prediction": text,
        "token_probs": pytest.approx([0.9, 0.8]),
        "likelihood": pytest.approx(0.72),
        "flags": [],
    }


def test_an_answer_may_span_lines_and_is_flagged_if_cut():
    body = plain_reply(" a\nb", [" a", "\n", "b"], [0.9, 0.8, 0.7])
    found = columns(body, first_line_only=False)
    assert (found["prediction"], found["flags"]) == ("a\nb", ["truncated"])
    assert found["token_probs"] == pytest.approx([0.9, 0.8, 0.7])


@pytest.mark.parametrize("sentinel", [-9999.0, -3.4e38, None, -math.inf, math.nan])
def test_sentinels_are_floored_and_flagged(sentinel):
    found = columns(chat_reply("ab", [token("a", logprob=1e-7), token("b", logprob=sentinel)]))
    assert (found["token_probs"], found["flags"]) == ([1.0, PROBABILITY_FLOOR], ["censored"])


@pytest.mark.parametrize("content", [None, " \n", "<think>never finished"])
def test_an_empty_answer_is_not_certain(content):
    found = columns(chat_reply(content, []))
    assert found == {"prediction": "", "token_probs": [], "likelihood": PROBABILITY_FLOOR, "flags": ["empty"]}


@pytest.mark.parametrize(
    "logprobs", [None, {}, {"content": None}, {"content": []}, {"content": [{"token": "a", "prob": 1}]}]
)
def test_absent_log_probabilities_are_an_error(logprobs):
    with pytest.raises(RequestError, match="no log-probabilities"):
        columns({"choices": [{"message": {"content": "a"}, "logprobs": logprobs}]})


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("<html>", "not a completion"),
        ({"choices": []}, "not a completion"),
        (plain_reply("ab", ["a", "b"], [0.5]), "not a completion"),
        (chat_reply("Paris", [token("Par")]), "do not spell its answer"),
        (chat_reply("a", [token("a", logprob=0.7)]), "none can be above 0"),
    ],
)
def test_a_reply_that_cannot_be_trusted_is_refused(body, reason):
    with pytest.raises(RequestError, match=reason):
        columns(body)
