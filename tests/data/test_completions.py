import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.core.trace import PROBABILITY_FLOOR
from rapcal_hf.data.completions import Completion, completion_columns
from rapcal_hf.errors import InputError
from tests.support.mock_openai import chat_reply, token


def final(body, first_line_only=True):
    return Completion.parse(body).final_answer(first_line_only)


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
    "the same, with a blank first part": ("東", chat_reply("東", [token("", 0.9), token("東", 0.8), token("")])),
    "the same, held back with a letter": ("a東", chat_reply("a東", [token("", 0.9), token("a東", 0.8)])),
    "the same, after a thought": (
        "東",
        chat_reply("x</think>東", [token("x"), token("</think>"), token("", 0.9), token("東", 0.8)]),
    ),
    "the same, with a garbled first part": ("東", chat_reply("東", [token(" \ufffd", 0.9), token("東", 0.8)])),
    "the same, with both parts blank": ("東", plain_reply("東\n", ["", "", "\n"], [0.9, 0.8, OTHER])),
    "the same, garbled after a thought": (
        "東",
        chat_reply("[THINK]x[/THINK]東", [token("[THINK]x[/THINK]"), token("\ufffd", 0.9), token("\ufffd", 0.8)]),
    ),
    "a blank token before a whole character": ("ab", chat_reply("ab", [token(""), token("a", 0.9), token("b", 0.8)])),
    "bytes that are not the tokens'": (
        "ab",
        chat_reply("ab", [token("a", 0.9, bytes=[1]), token("b", 0.8, bytes=[1])]),
    ),
    "other tags": (
        "ab",
        chat_reply("[THINK]ab?[/THINK]ab", [token("[THINK]ab?[/THINK]"), token("a", 0.9), token("b", 0.8)]),
    ),
    "content in parts": (
        "ab",
        chat_reply(
            [{"type": "thinking", "thinking": []}, {"type": "text", "text": "a"}, {"type": "text", "text": "b"}],
            [token("a", 0.9), token("b", 0.8)],
        ),
    ),
    "a base model that runs on": (
        "(x)",
        plain_reply(" (x)\nQ: (x)", [" (x", ")\n", "Q:", " (x)"], [0.9, 0.8, OTHER, OTHER]),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_answers_own_tokens_count(shape):
    text, body = SHAPES[shape]
    found = final(body)
    assert (found.text, found.token_probs, found.flags) == (text, pytest.approx([0.9, 0.8]), [])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("ab é東😀", min_size=1).map(str.strip).filter(bool), st.sets(st.integers(1, 30)))
def test_offsets_hold_the_characters_of_each_token_however_the_bytes_are_cut(text, cuts):
    raw = text.encode()
    edges = [0, *sorted(cut for cut in cuts if cut < len(raw)), len(raw)]
    tokens = [token("?", bytes=list(raw[a:b])) for a, b in pairwise(edges)]
    owners = [index for index, character in enumerate(text) for _ in character.encode()]
    found = final(chat_reply(f"x</think> {text}", [token("x</think> "), *tokens, token("")]))
    assert found.offsets == [(owners[a], owners[b - 1] + 1) for a, b in pairwise(edges)]


def test_a_stored_answer_keeps_its_lines_and_is_flagged_if_cut():
    body = plain_reply(" a\nb", [" a", "\n", "b"], [0.9, 0.8, 0.7])
    assert completion_columns(body) == {
        "prediction": "a\nb",
        "token_probs": pytest.approx([0.9, 0.8, 0.7]),
        "likelihood": pytest.approx(0.504),
        "flags": ["truncated"],
    }
    assert completion_columns(body["choices"][0]) == completion_columns(body)


@pytest.mark.parametrize("opening", ["Thinking Process:", "**The answer is:**", "Okay, the user asks about Peru."])
def test_a_first_line_that_only_leads_to_the_answer_is_flagged(opening):
    assert final(chat_reply(f"{opening}\n\nLima")).flags == ["truncated"]
    assert final(chat_reply(f"{opening}\n\nLima"), first_line_only=False).flags == []


@pytest.mark.parametrize("sentinel", [-9999.0, -3.4e38, None, -math.inf, math.nan])
def test_sentinels_are_floored_and_flagged(sentinel):
    found = final(chat_reply("ab", [token("a", logprob=1e-7), token("b", logprob=sentinel)]))
    assert (found.token_probs, found.flags) == ([1.0, PROBABILITY_FLOOR], ["censored"])


@pytest.mark.parametrize(("alternatives", "flags"), [([], ["placeholder_probs"]), ([token("b")], [])])
def test_certainty_without_alternatives_is_flagged(alternatives, flags):
    tokens = [token("a", top_logprobs=[token("a")]), token("b", 1.0, top_logprobs=alternatives)]
    assert final(chat_reply("ab", tokens)).flags == flags


@pytest.mark.parametrize(
    ("body", "text", "flags"),
    [
        (chat_reply(None, []), "", ["empty"]),
        (chat_reply(" \n", []), "", ["empty"]),
        (chat_reply("<think>never finished", []), "", ["empty"]),
        (chat_reply(None, [], "content_filter"), "", ["filtered"]),
        (chat_reply("Par", None, "content_filter"), "Par", ["filtered"]),
        (chat_reply("Par", None, "abort"), "Par", ["filtered"]),
        (chat_reply("Par", [], "RECITATION"), "Par", ["filtered"]),
        (chat_reply(None, [], refusal="I cannot."), "", ["refused"]),
        (chat_reply([{"type": "refusal", "refusal": "I cannot."}], []), "", ["refused"]),
        (chat_reply("Par", None, "refusal"), "Par", ["filtered", "refused"]),
        (chat_reply(None, [], tool_calls=[{"type": "function"}]), "", ["tool_call"]),
        (chat_reply("One moment.", None, "function_call"), "One moment.", ["tool_call"]),
    ],
)
def test_what_is_no_answer_is_flagged_and_has_no_likelihood(body, text, flags):
    expected = {"prediction": text, "token_probs": [], "likelihood": PROBABILITY_FLOOR, "flags": flags}
    assert completion_columns(body) == expected


@pytest.mark.parametrize("reason", [None, "stop", "eos_token", "STOP"])
def test_an_ordinary_end_and_blank_fields_raise_no_flag(reason):
    assert final(chat_reply("a", None, reason, refusal=None, tool_calls=[])).flags == []


@pytest.mark.parametrize(
    "logprobs", [None, {}, {"content": None}, {"content": []}, {"content": [{"token": "a", "prob": 1}]}]
)
def test_absent_log_probabilities_are_not_certainty(logprobs):
    body = {"choices": [{"message": {"content": "a"}, "logprobs": logprobs}]}
    assert completion_columns(body) == {"prediction": "a", "flags": []}


@pytest.mark.parametrize("value", [None, "a", {"choices": []}, {"choices": [{"text": "a"}]}, {"message": "a"}])
def test_other_values_are_no_completion(value):
    assert completion_columns(value) is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("<html>", "not a completion"),
        ({"choices": []}, "not a completion"),
        (chat_reply(7, []), "not a completion"),
        (plain_reply("ab", ["a", "b"], [0.5]), "not a completion"),
        (chat_reply("Paris", [token("Par")]), "do not spell its answer"),
        (chat_reply("東", [token("<|im_end|>")]), "do not spell its answer"),
        (chat_reply("a", [token("a", logprob=0.7)]), "none can be above 0"),
    ],
)
def test_a_reply_that_cannot_be_trusted_is_refused(body, reason):
    with pytest.raises(InputError, match=reason):
        final(body)
