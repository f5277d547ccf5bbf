"""Each bundled task, and the one of the docs, goes through the contract."""

import json
from typing import ClassVar

import pytest

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.data import read_table
from rapcal_hf.errors import InputError
from tests.support.task_contract import PROMPT, TaskContract
from tests.support.toy_task import WordList

SCHEMA = {"type": "object", "properties": {"w": {"enum": ["ba", "de"]}}, "required": ["w"]}


class TestShort(TaskContract):
    name = "short"

    def reply_and_gold(self, word, gold):
        return {"prediction": word, "answers": [gold]}


class TestChat(TaskContract):
    name, details, piped = "chat", "spans", "spans"

    def reply_and_gold(self, word, gold):
        errors = [] if word == gold else [{"start": 0, "end": 2}]
        return {"context": f"{gold} fi", "prediction": f"{word} go. Fi ku.", "error_spans": errors}


class TestChoice(TaskContract):
    name, details, piped = "choice", "choices", "choice_probs"
    settings: ClassVar = {"choices": ["ba", "de"]}

    def reply_and_gold(self, word, gold):
        return {"prediction": word, "answers": [gold]}


class TestJson(TaskContract):
    name, details, piped = "json", "spans", "spans"
    settings: ClassVar = {"schema": SCHEMA}

    def reply_and_gold(self, word, gold):
        return {"prediction": json.dumps({"w": word}), "fields": {"w": gold}}


class TestReasoning(TaskContract):
    name, details, piped = "reasoning", "spans", "spans"

    def reply_and_gold(self, word, gold):
        return {"prediction": f"{word} = 4. The answer is {2 + (word == gold)}.", "answers": ["3"]}


class TestWordList(TaskContract):
    name, details, piped = WordList.name, "spans", "spans"

    def reply_and_gold(self, word, gold):
        return {"prediction": f"{word} go", "answers": [gold, "go"]}


def test_a_flag_from_an_earlier_score_does_not_outlast_its_cause(backbone_folder):
    model = CalibratedCausalLM.from_pretrained(backbone_folder, schema=SCHEMA, **PROMPT)
    (row,) = model.scorer.score_rows(read_table([{"question": "ba?", "prediction": '{"w": "fi"}'}]))
    assert (row["confidence"], row["flags"]) == (0, ["schema_mismatch"])
    (again,) = model.scorer.score_rows(read_table([{**row, "schema": {"type": "object"}, "spans": None}]))
    assert again["confidence"] > 0
    assert again["flags"] == []


def test_the_options_of_one_call_leave_a_loaded_model_as_it_was(backbone_folder):
    model = CalibratedCausalLM.from_pretrained(backbone_folder, choices=["ba", "de"], **PROMPT)
    assert workflows.answer([{"question": "fi?"}], model=model, choices=["go", "ku"])[0]["choices"] == ["go", "ku"]
    assert model.answer("fi?").choices == ["ba", "de"]


def test_a_grader_that_a_choice_head_would_not_use_is_rejected(backbone_folder):
    with pytest.raises(InputError, match="uses no grader"):
        workflows.fit(TestChoice().rows(4, 0), model=backbone_folder, grader="exact", **TestChoice.settings)
