"""`check`, `review` and `assert_supported`: their inputs, their errors, and threads."""

import copy
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from openai.types.chat import ChatCompletion, ChatCompletionMessage
from pydantic import BaseModel, Field

from rapcal_hf import CalibratedCausalLM, CalibrationHead, assert_supported, check
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.modeling import checking
from tests.support.quoting import QUOTING, quoting_head

OPENS, FREE = "It opens at 9.", "Tea is free."
HIGH, LOW = pytest.approx(0.9526, abs=1e-4), pytest.approx(0.0474, abs=1e-4)


class Node(BaseModel):
    """As LlamaIndex's `NodeWithScore` around a `Document`: iterable, and with a `text` that raises."""

    node: str

    @property
    def text(self):
        raise ValueError("Node must be a TextNode to get text.")

    def get_content(self, metadata_mode="none"):
        return self.node


class Trip(BaseModel):
    city: str = Field(alias="to")
    day: date


@pytest.fixture
def _quoting(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(storage, "BUILTIN_FOLDER", folder := tmp_path_factory.mktemp("builtin"))
    for name, task in (("grounding", "chat"), ("json", "json")):
        quoting_head(task).save_pretrained(folder / name)
    checking._load.cache_clear()
    yield
    checking._load.cache_clear()


@pytest.fixture(scope="module")
def model(backbone_folder):
    """A chat head on a backbone, with a reader."""
    model = CalibratedCausalLM.from_pretrained(backbone_folder, task="chat", max_new_tokens=4)
    config = copy.copy(model.head.config)
    config.readers, config.training = (QUOTING,), {"stage": "fit"}
    model._place("default", CalibrationHead(config))
    return model


def cited(answer):
    return [[(place.passage, place.text) for place in span.evidence] for span in answer.spans]


@pytest.mark.usefixtures("_quoting")
class TestCheck:
    def test_each_sentence_gets_a_confidence_and_its_evidence(self):
        result = check(f"{OPENS} It shuts at 5.", context=[FREE, f"Hello. {OPENS}"], min_confidence=0.5)
        assert [span.confidence for span in result.spans] == [HIGH, LOW]
        assert result.spans[0].evidence == [{"passage": 1, "start": 7, "end": 21}]
        assert (cited(result), result.likelihood, result.abstain) == ([[(1, OPENS)], []], None, True)

    @pytest.mark.parametrize(
        ("context", "passage"),
        [
            (OPENS, 0),
            (json.dumps([FREE, OPENS]), 0),
            ((FREE, None, OPENS), 2),
            (Document(OPENS, metadata={"page": 1}), 0),
            ([Document(FREE), Document(OPENS)], 1),
            ([(Document(FREE), 0.9), (Document(OPENS), 0.8)], 1),
            (Node(node=OPENS), 0),
            ([FREE, Node(node=OPENS)], 1),
            ({"shop": {"hours": OPENS, "since": date(2020, 1, 1)}}, 0),
            ([{"text": FREE, "id": 1}, {"hours": OPENS}], 1),
        ],
    )
    def test_passages_come_in_many_forms_and_keep_their_numbers(self, context, passage):
        assert cited(check(OPENS, context=context)) == [[(passage, OPENS)]]

    def test_many_replies_have_a_context_each_or_share_one(self):
        replies = [OPENS, FREE]
        assert [a.confidence for a in check(replies, context=[[FREE, OPENS], OPENS])] == [HIGH, LOW]
        assert [a.confidence for a in check(iter(replies), context=Document(FREE), question=["?", None])] == [
            LOW,
            HIGH,
        ]
        assert [a.confidence for a in check([OPENS], context=(text for text in [OPENS]))] == [HIGH]
        assert check([], context=OPENS) == []

    def test_messages_may_be_objects_and_may_end_with_the_reply(self):
        call = {"id": "1", "type": "function", "function": {"name": "hours", "arguments": "{}"}}
        calling = ChatCompletionMessage(role="assistant", tool_calls=[call])
        turns = [{"role": "user", "content": "When?"}, calling, {"role": "tool", "content": OPENS}]
        reply = ChatCompletionMessage(role="assistant", content=OPENS)
        choice = {"index": 0, "finish_reason": "stop", "message": reply}
        completion = ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])
        for result in (check(messages=[*turns, reply]), *check([reply, completion], messages=turns)):
            assert (result.text, cited(result)) == (OPENS, [[(2, OPENS)]])
        talks = [[SystemMessage(OPENS), HumanMessage("When?"), AIMessage(text)] for text in (OPENS, FREE)]
        assert [a.confidence for a in check(messages=talks)] == [HIGH, LOW]
        with pytest.raises(InputError, match="Expected the assistant's message to have text"):
            check(calling, context=OPENS)

    def test_a_schema_takes_text_a_dictionary_or_an_instance(self):
        given = {"to": "Lima", "day": date(2030, 5, 1)}
        replies = [json.dumps(given, default=str), given, Trip(**given)]
        for result in check(replies, context="To Lima on 2030-06-01.", schema=Trip):
            assert [(span.name, span.confidence) for span in result.spans] == [("/to", HIGH), ("/day", LOW)]
            assert result.value == Trip(**given)
        assert check(given, context="To Lima.", schema=Trip.model_json_schema()).value["day"] == "2030-05-01"

    @pytest.mark.parametrize("context", ["", " ", [], [""], {}, [Document("")]])
    def test_an_empty_context_is_no_support_whatever_the_head(self, context, model, head_folder):
        for options in ({}, {"model": model}, {"model": head_folder}, {"schema": {"type": "object"}}):
            result = check('{"to": "Lima"}', context=context, question="To Lima?", **options)
            assert "empty_context" in result.flags
            assert {result.confidence, *(span.confidence for span in result.spans)} == {0}

    def test_an_empty_reply_is_flagged(self):
        assert [(a.confidence, a.flags[0]) for a in check(["", " "], context=OPENS)] == [(0, "empty")] * 2

    @pytest.mark.parametrize(
        ("reply", "arguments", "message"),
        [
            (OPENS, {"context": None}, "Give context=, the passages"),
            (None, {}, "Give the reply"),
            ([OPENS] * 2, {"context": [OPENS] * 3}, r"each of 2 replies, found 3\. .* context=\[passages\] \* 2"),
            ([OPENS] * 2, {"question": ["When?"]}, "one entry of `question` for each of 2 replies, found 1"),
            ([OPENS] * 2, {"context": [OPENS, None]}, "Reply 2 has no context"),
            ([OPENS, 9], {}, "row 2: expected the prediction to be text, found 9"),
            (OPENS, {"question": ["When?"]}, "its `question` is for several"),
            ("\ud83d", {}, "the prediction holds half of a character"),
            (OPENS.encode(), {}, "to be text, found b'It"),
            ({"to": "Lima"}, {}, "give schema= too"),
            ([{"to": "Lima"}], {"schema": {"type": "array"}}, "an array as JSON text"),
            ({"to": object()}, {"schema": Trip}, "cannot be written as JSON"),
            *(
                (OPENS, {"context": bad}, "to be text")
                for bad in (9, b"x", {OPENS}, Path("a.txt"), [SimpleNamespace()])
            ),
            (OPENS, {"messages": "When?"}, "`messages` must be a list"),
            (OPENS, {"messages": [], "question": "When?"}, "not both"),
            (None, {"messages": [{"role": "user", "content": "When?"}]}, "end with the assistant's turn"),
            (OPENS, {"model": 3}, "Expected `model` to be a trained head"),
            (OPENS, {"min_confidence": 50}, "min_confidence"),
            (OPENS, {"scored_by": "f00d"}, "The threshold is for the head f00d"),
        ],
    )
    def test_bad_input_says_what_to_give(self, reply, arguments, message):
        with pytest.raises(InputError, match=message):
            check(reply, **{"context": OPENS, **arguments})

    def test_a_schema_needs_a_head_for_fields(self):
        with pytest.raises(HeadError, match="trained for the task `chat`"):
            check("{}", context=OPENS, schema=Trip, model="builtin:grounding")

    def test_a_folder_is_loaded_again_once_it_has_a_new_head(self, tmp_path):
        (head := quoting_head()).save_pretrained(tmp_path)
        assert check(OPENS, context=OPENS, model=tmp_path).confidence == HIGH
        head.config.shift = -6.0
        head.save_pretrained(tmp_path)
        assert check(OPENS, context=OPENS, model=tmp_path).confidence == LOW

    def test_the_assertion_shows_each_doubtful_sentence_with_its_evidence(self):
        assert_supported(check([OPENS, FREE], context=f"{OPENS} {FREE}"))
        with pytest.raises(AssertionError) as failure:
            assert_supported(check([OPENS, f"{FREE} It shuts at 5."], context=[OPENS, [OPENS, FREE]]))
        assert str(failure.value).splitlines() == [
            "The reply at index 1 has 1 of 2 spans below 0.5:",
            "  0.047  'It shuts at 5.'",
            "         no evidence",
        ]
        with pytest.raises(AssertionError, match=r"0\.953  'It opens at 9\.'\n +evidence in passage 0: 'It opens"):
            assert_supported(check(OPENS, context=OPENS), 0.99)
        with pytest.raises(AssertionError, match=r"could not be judged \(flags: empty_context\)"):
            assert_supported(check(OPENS, context=[]), 0)
        for bad in (OPENS, [], None):
            with pytest.raises(InputError, match="Expected what check"):
                assert_supported(bad)


def test_review_takes_documents_a_threshold_and_no_question(model):
    asked = model.review("When?", OPENS, context=[Document(FREE), Node(node=OPENS)], min_confidence=1)
    assert (cited(asked), asked.abstain, 0 < asked.likelihood < 1) == ([[(1, OPENS)]], True, True)
    alone = model.review(None, OPENS, context=OPENS)
    assert cited(alone) == [[(0, OPENS)]]
    row, many = {"context": Document(OPENS), "prediction": OPENS}, {"replies": [OPENS], "contexts": [OPENS]}
    for same in (model.review(row), *model.review(**many), check(OPENS, context=OPENS, model=model)):
        assert same.confidence == pytest.approx(alone.confidence, rel=1e-3)
    with pytest.raises(InputError, match="Give the questions, or else"):
        model.review(replies=OPENS)


@pytest.mark.usefixtures("word_encoder")
def test_threads_get_what_one_thread_gets(model):
    def run(number):
        reply, context = f"It opens at {number}. {FREE}", f"{FREE} It opens at {number % 3}."
        with model.stream(f"When {number}?") as pieces:
            streamed = "".join(pieces)
        answers = [model.review("When?", reply, context=context), check(reply, context=context)]
        return [streamed, *map(cited, answers)], [span.confidence for answer in answers for span in answer.spans]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(16)))
    for (texts, numbers), (own_texts, own_numbers) in zip(together, map(run, range(16)), strict=True):
        assert (texts, numbers) == (own_texts, pytest.approx(own_numbers, rel=1e-3))
    assert copy.deepcopy(model._lock) is not model._lock


_FIRST_RESULT = """
import sys
from rapcal_hf import check

context = "Adults may take up to 400 mg a day."
print([check(f"The daily limit for adults is {n} mg.", context=context).confidence > 0.5 for n in ("400", "1,200")])
print(sorted({"datasets", "matplotlib", "pandas", "sklearn", "trl"} & set(sys.modules)))
"""


def test_the_real_head_catches_a_changed_figure_and_imports_no_training_library():
    printed = subprocess.run([sys.executable, "-c", _FIRST_RESULT], capture_output=True, check=True, text=True).stdout
    assert printed.splitlines() == ["[True, False]", "[]"]
