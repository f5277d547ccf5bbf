"""Rows as conversations and as plain text."""

import argparse
import json
from dataclasses import asdict

import pytest

from rapcal_hf.cli._model_flags import model_options
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.rendering import chat_messages, plain_prompt

ROW = {"question": "fi?", "context": "Ku."}


def contents(prompt, **options):
    return [turn["content"] for turn in chat_messages(ROW, prompt, **options)]


@pytest.mark.parametrize(
    "example",
    [
        ("ba?", "de", "Go.\n\nLo."),
        ["ba?", "de", ["Go.", "Lo."]],
        {"question": "ba?", "answer": "de", "context": ["Go.", "Lo."]},
    ],
)
def test_an_example_shows_its_passages(example):
    prompt = PromptConfig("", [example, ("mu?", "no")])
    shown, asked = "Context: Go.\n\nLo.\nQuestion: ba?", "Context: Ku.\nQuestion: fi?"
    assert plain_prompt(ROW, prompt) == f"{shown}\nAnswer: de\n\nQuestion: mu?\nAnswer: no\n\n{asked}\nAnswer:"
    assert contents(prompt) == [shown, "de", "Question: mu?", "no", asked]
    assert contents(prompt, cued=True) == [shown, "Answer: de", "Question: mu?", "Answer: no", asked]
    assert PromptConfig(**json.loads(json.dumps(asdict(prompt)))) == prompt


def test_an_example_s_passage_goes_where_the_template_says():
    prompt = PromptConfig("", [("ba?", "de", "Go.")], "{question} [{context}] =")
    assert plain_prompt(ROW, prompt) == "ba? [Go.] = de\n\nfi? [Ku.] ="


@pytest.mark.parametrize("context", [None, "", []])
def test_an_example_without_a_passage_is_stored_as_a_pair(context):
    prompt = PromptConfig(examples=[{"question": "ba?", "answer": "de", "context": context}])
    assert asdict(prompt)["examples"] == (("ba?", "de"),)


@pytest.mark.parametrize("example", ["ba", ("ba?",), ("ba?", 3), ("ba?", "de", 3), ("ba?", "de", [3]), {"q": "ba?"}])
def test_an_example_that_is_not_text_is_refused(example):
    with pytest.raises(InputError, match="a question and its answer"):
        PromptConfig(examples=[example])


def test_a_file_of_examples_keeps_its_passages(tmp_path):
    path = tmp_path / "examples.csv"
    path.write_text("question,answers,context\nba?,de,Go.\nmu?,no,\n")
    prompt = PromptConfig(**model_options(argparse.Namespace(examples=str(path))))
    assert prompt.examples == (("ba?", "de", "Go."), ("mu?", "no"))
