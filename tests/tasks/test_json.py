import json
from typing import Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, field_validator

from rapcal_hf import CalibratedCausalLM, PromptConfig, workflows
from rapcal_hf.core.trace import Trace
from rapcal_hf.data import read_table, write_table
from rapcal_hf.data.sample import mixed_sample
from rapcal_hf.errors import InputError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.json.fields import read_reply
from rapcal_hf.tasks.json.schemas import Schema
from rapcal_hf.tasks.json.values import value_at
from tests.support.tiny import WORDS, tiny_backbone, tiny_tokenizer


class Item(BaseModel):
    product: str
    quantity: int = 1


class Order(BaseModel):
    items: list[Item]
    city: str | None = None
    urgent: bool | None = None


class Parcel(BaseModel):
    fragile: bool

    @field_validator("fragile")
    @classmethod
    def is_allowed(cls, fragile):
        assert not fragile
        return fragile


SMALL = {
    "type": "object",
    "properties": {"w": {"enum": list(WORDS[:2])}, "s": {"type": "string", "maxLength": 3}, "b": {"type": "boolean"}},
    "required": ["w"],
}
TASK = Task.named("json", schema=Order)


def small_model(**prompt):
    settings = {"instruction": "", "examples": (), "max_new_tokens": 60, "stop_at_newline": False, **prompt}
    return CalibratedCausalLM(tiny_backbone(), tiny_tokenizer(), PromptConfig(**settings), task="json")


def labels(reply, gold, schema=Order, **options):
    (row,) = workflows.grade([{"prediction": reply, "fields": gold}], task="json", schema=schema, **options)
    return row["correct"], {span["name"]: span["correct"] for span in row["spans"]}


def test_each_leaf_and_each_left_out_field_is_a_span():
    reply = 'Sure 🙂:\n```json\n{"items": [{"product": "pen"}, {"product": "", "quantity": 2}], "city": null}\n```'
    spans = TASK.spans({}, reply)
    assert [(span.name, span.text) for span in spans] == [
        ("/items/0/product", "pen"),
        ("/items/0/quantity", ""),
        ("/items/1/product", ""),
        ("/items/1/quantity", "2"),
        ("/city", "null"),
        ("/urgent", ""),
    ]
    assert [reply[spans[index].start] for index in (1, 5)] == ["}", "}"]
    assert TASK.flags({}, reply) == []


_LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(_VALUES, st.sampled_from([None, 2]), st.booleans())
def test_offsets_and_paths_point_to_each_value(value, indent, escaped):
    reply = json.dumps(value, indent=indent, ensure_ascii=escaped)
    found = read_reply(reply, Schema.of({}))
    assert (found.value, found.fault) == (value, None)
    for field in found.fields:
        quote = isinstance(field.value, str)
        assert json.loads(reply[field.start - quote : field.end + quote]) == value_at(value, field.path)


@pytest.mark.parametrize(
    ("reply", "flags"),
    [
        ('{"items": [{"product": "pen"}], "ci', ["invalid_json"]),
        ('[{"items": []}, {"it', ["invalid_json"]),
        ("{'items': []}", ["invalid_json"]),
        ('{"items": [], "items": []}', ["invalid_json"]),
        ('{"items": [], "city": NaN}', ["invalid_json"]),
        ('{"items": [], "city": "\\ud83d"}', ["invalid_json"]),
        ("[" * 100_000, ["invalid_json"]),
        ("3 pens were ordered.", ["invalid_json"]),
        ("I don't know.", ["refused", "invalid_json"]),
        ('{"items": [{"product": 3}]}', ["schema_mismatch"]),
        ('As in [1]: {"items": []} and so on', []),
        ('<think>{"a": 1}</think>```\n{"items": []}', []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_reply_is_flagged(reply, flags):
    assert TASK.flags({}, reply) == flags
    assert (TASK.value({}, reply) is None) is bool(flags)


def test_the_validators_of_a_class_count():
    assert Task.named("json", schema=Parcel).flags({}, '{"fragile": true}') == ["schema_mismatch"]


def test_fields_are_graded_by_type():
    reply = '{"items": [{"product": "Blue  Pen"}, {"product": "mug", "quantity": 2}], "city": null, "urgent": false}'
    gold = {"items": [{"product": "blue pen", "quantity": 1}, {"product": "mug", "quantity": 2.0}], "urgent": "FALSE"}
    assert labels(reply, gold)[0] is True
    whole, fields = labels(reply, {**gold, "city": "Lima", "urgent": 0})
    assert (whole, [name for name in fields if not fields[name]]) == (False, ["/city", "/urgent"])
    assert labels('{"a/b": "2", "c": 2}', {"a/b": 2, "c": "2"}, None) == (False, {"/a~1b": False, "/c": False})


def test_a_list_that_ends_early_makes_the_reply_wrong_and_no_field():
    whole, fields = labels('{"items": [{"product": "pen"}]}', {"items": [{"product": "pen"}, {"product": "mug"}]})
    assert (whole, all(fields.values())) == (False, True)


def test_gold_that_the_schema_does_not_ask_for_is_named(caplog):
    assert labels('{"items": []}', {"items": [], "colour": "red"})[0] is True
    assert "'colour' are not in the schema" in caplog.text


def test_a_given_label_goes_by_its_pointer():
    span = {"start": 6, "end": 10, "name": "/w", "correct": False}
    (row,) = workflows.grade([{"prediction": '{"w": "ba"}', "spans": [span]}], task="json")
    (row,) = small_model().scorer.score_rows(read_table([{**row, "context": "ba"}]))
    assert [(span["start"], span["correct"]) for span in row["spans"]] == [(7, False)]


def test_another_grader_gets_the_gold_as_json():
    assert labels('{"items": []}', {"city": "x"}, grader=lambda _, answers: answers == ['{"city": "x"}'])[0] is True


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
def test_files_of_any_kind_give_the_same_labels(tmp_path, suffix):
    rows = [
        {"schema": SMALL, "prediction": json.dumps({"w": WORDS[0]}), "fields": {"w": WORDS[0]}},
        {"schema": {"properties": {"n": {}}}, "prediction": "{}", "fields": {"n": 3}},
    ]
    write_table(rows, tmp_path / f"rows.{suffix}")
    graded = workflows.grade(tmp_path / f"rows.{suffix}", task="json")
    assert [[span["correct"] for span in row["spans"]] for row in graded] == [[True, True, True], [False]]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({}, "no schema"),
        ({"schema": {"type": "list"}}, "invalid at /type"),
        ({"schema": SMALL, "fields": "3"}, "`fields` must be an object"),
        ({"schema": SMALL, "answers": ["Lima"]}, "is not JSON"),
        ({"prediction": '{"w": "ba"}', "spans": [{"start": 6, "end": 10, "correct": False}]}, "'/w', from 7 to 9"),
    ],
)
def test_a_bad_row_is_named_before_the_model_loads(tmp_path, row, problem):
    rows = [{"context": "ba", "schema": SMALL}, {"context": "de", **row}]
    with pytest.raises(InputError, match=f"row 2: .*{problem}"):
        workflows.answer(rows, model=str(tmp_path), task="json")


def test_the_schema_is_shown_with_a_text_a_question_or_a_conversation():
    task, told = Task.named("json", schema={"type": "integer"}), 'Schema: {"type": "integer"}'
    assert task.shown({"question": "Two pens"}) == task.shown({"context": "Two pens"})
    assert task.shown({"question": "How many?", "context": "Two pens"})["question"] == f"{told}\nHow many?"
    turns = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Two pens"}]
    system, user = task.shown({"messages": turns})["messages"]
    assert (system["content"], user) == (f"Be kind.\n\nReply with JSON. {told}", turns[1])


def test_another_reply_votes_field_by_field():
    row = {"prediction": '{"items": [], "city": "Lima"}'}
    spans = TASK.spans(row, row["prediction"])
    assert TASK.agree(row, spans, '```json\n{"city": "LIMA", "urgent": true}\n```') == [1, 1, 0]
    assert TASK.agree(row, spans, "No idea") == [0, 0, 0]


def test_forced_punctuation_and_keys_carry_no_weight():
    row = {"context": "two pens", "schema": Item}
    reply, head = (
        '{"product": "pens", "quantity": 2}',
        CalibrationHead(HeadConfig.for_backend("api", {"token_probs"}, "json")),
    )
    spans, offsets = TASK.spans(row, reply), np.array([(start, start + 1) for start in range(len(reply))])

    def features(forced):
        probabilities = np.full(len(reply), forced)
        for free in ("pens", "2"):
            probabilities[reply.index(free) : reply.index(free) + len(free)] = 0.8
        return head.features_of_traces([row], [Trace.from_probabilities(reply, spans, probabilities, offsets)])

    assert features(0.01).equal(features(1.0))


def test_a_random_model_writes_valid_json_and_reads_it_alike():
    model, texts = small_model(), list(WORDS[:8])
    answers = model.answer(texts, schema=SMALL, temperature=1.0)
    assert len({answer.text for answer in answers}) > 3
    for answer in answers:
        assert answer.flags == ()
        assert answer.value == json.loads(answer.text)
        assert [span.name for span in answer.spans] == ["/w", "/s", "/b"]
    reread = model.score([{"question": text, "schema": SMALL} for text in texts], [answer.text for answer in answers])
    assert reread == pytest.approx([answer.confidence for answer in answers], rel=1e-3)


def test_a_class_gives_an_instance_and_a_cut_reply_nothing():
    class Flag(BaseModel):
        on: bool

    model = small_model()
    assert isinstance(model.answer("ba", schema=Flag).value, Flag)
    cut = model.answer("ba", schema=Flag, max_new_tokens=3)
    assert (cut.value, cut.confidence, cut.flags) == (None, 0, ("truncated", "invalid_json"))


def test_a_saved_head_keeps_its_schema_and_learns_what_the_text_supports(tmp_path):
    rows = [
        {
            "context": f"{WORDS[i % 2]} {i}",
            "prediction": json.dumps({"w": WORDS[i // 2 % 2]}),
            "fields": {"w": WORDS[i % 2]},
        }
        for i in range(40)
    ]
    model = small_model()
    workflows.fit(rows, model=model, schema=SMALL, out=tmp_path, held_out=0, num_train_epochs=1, disable_tqdm=True)
    loaded = CalibratedCausalLM.from_pretrained(tmp_path, backbone=model.backbone, tokenizer=model.tokenizer)
    right, wrong = (loaded.review(f"{WORDS[0]} 99", json.dumps({"w": word})).spans[0] for word in WORDS[:2])
    assert right.confidence > 0.7
    assert wrong.confidence < 0.3


def test_the_bundled_gold_fits_its_schemas():
    rows = mixed_sample(TASK.sources)
    for row in rows:
        schema = Schema.of(row["schema"])
        assert not schema.errors(dict.fromkeys(schema.document.get("required", ())) | row["fields"])
    assert len(rows) > 100


def test_each_field_is_set_beside_the_text():
    schema = {
        "properties": {
            "to": {"description": "a town"},
            "via": {},
            "cabin": {"enum": ["first", "sleeper"]},
            "petsAllowed": {},
        }
    }
    row = TASK.shown({"context": "A sleeper to San José, with pets.", "schema": schema})
    reply = '{"to": "san jose", "via": "Jose town", "cabin": "first"}'
    trace = Trace.from_probabilities(reply, TASK.spans(row, reply), [0.5])
    found = {name: list(statistic.compute(row, trace)) for name, statistic in TASK.trace_statistics.items()}
    assert found["is_quoted"] == [1, 0, 0, 0]
    assert found["word_overlap"] == [1, 0.5, 0, 0]
    assert found["shares_words"] == [1, 1, 0, 0]
    assert found["other_option_in_text"] == [0, 0, 1, 0]
    assert found["blank_name_in_text"] == [0, 0, 0, 0.5]
    assert found["blank_log_prob"] == [0, 0, 0, np.log(0.5)]


class Address(BaseModel):
    city: str
    floor: int = 0

    @field_validator("city")
    @classmethod
    def is_known(cls, city):
        if city == "Atlantis":
            raise ValueError("no such city")
        return city


class Delivery(BaseModel, extra="forbid"):
    speed: Literal["fast", "slow"]
    address: Address | None = None


@pytest.mark.parametrize(
    ("reply", "errors"),
    [
        ('{"speed": "warp", "address": {"city": "Lima"}}', {"/speed": "'warp' is not one of ['fast', 'slow']"}),
        ('{"speed": "fast", "address": {"city": "Lima", "floor": "2"}}', {"/address/floor": "not of type 'integer'"}),
        ('{"speed": "fast", "address": {"city": "Atlantis"}}', {"/address/city": "no such city"}),
        ('{"address": {"floor": 1}}', {"/speed": "is required", "/address/city": "is required"}),
        ('{"speed": "fast", "note": {"a": 1}}', {"/note/a": "is not in the schema"}),
        ('{"speed": "fast", "address": 3}', {"/address": "3 is not valid"}),
    ],
)
def test_a_value_that_breaks_the_schema_is_named_and_spares_the_others(reply, errors):
    task = Task.named("json", schema=Delivery)
    spans = task.spans({}, reply)
    assert {span.name for span in spans if span.error} == errors.keys() != {span.name for span in spans}
    assert all(errors[span.name] in span.error for span in spans if span.error)
    row = {"prediction": reply, "flags": task.flags({}, reply)}
    assert task.without_invalid(row, [0.9] * len(spans)) == [0 if span.name in errors else 0.9 for span in spans]
    assert not any(task.without_invalid({**row, "flags": [*row["flags"], "truncated"]}, [0.9] * len(spans)))
