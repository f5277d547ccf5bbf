import json
import socket

import pytest
from pydantic import BaseModel

from rapcal_hf.errors import InputError
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.json.constraint import json_constraint
from rapcal_hf.tasks.json.schemas import Schema
from tests.support.tiny import tiny_tokenizer

REMOTE = "http://127.0.0.1:9/order.json"
TOKENIZER = tiny_tokenizer()


def allows(schema, text):
    mask, tokens = json_constraint(schema, TOKENIZER), TOKENIZER.encode(text, add_special_tokens=False)
    return all(mask(tokens[:count])[token] for count, token in enumerate([*tokens, TOKENIZER.eos_token_id]))


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"properties": {"size": {"type": "whole"}}}, "invalid at /properties/size/type"),
        ({"type": "string", "pattern": "("}, "pattern .* unclosed group"),
        ({"patternProperties": {"^a": {}}}, "patternProperties"),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "required": True}, "draft-03"),
        ({"properties": {"size": None}}, "store schemas as JSON text"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"x-guidance": {"lenient": True}, "not": {"type": "string"}}, '"not"'),
        ({"type": "string", "format": "colour"}, "format: colour"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "minimum"),
        ({"$ref": "#/$defs/order"}, "points to nothing"),
        ({"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}}, "back to itself"),
        ({"enum": ["x" * 100_000]}, "over the limit"),
        ({"const": {1, 2}}, "not JSON"),
        ("[1]", "must be an object"),
        ('{"type": ', "neither JSON"),
        (int, "BaseModel"),
    ],
)
def test_a_bad_schema_is_refused_by_name(schema, named):
    with pytest.raises(InputError, match=named):
        Schema.of(schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": REMOTE},
        {"properties": {"order": {"items": {"$ref": "order.json"}}}, "$id": REMOTE},
        {"$ref": "#/components/order", "components": {"order": {"properties": {"a": {"$ref": REMOTE}}}}},
        {"properties": {"order": {"$dynamicRef": REMOTE}}},
        {"properties": {"order": {"$id": REMOTE, "$ref": "#"}}},
    ],
)
def test_a_remote_reference_is_refused_and_never_fetched(schema):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(InputError, match=r"\$(ref|dynamicRef|id)"):
            Schema.of(json.dumps(schema).replace(":9/", f":{server.getsockname()[1]}/"))
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_file_is_read_for_the_setting_and_never_for_a_row(tmp_path):
    path = tmp_path / "order.json"
    path.write_text('{"type": "integer"}', encoding="utf-16")
    assert Task.named("json", schema=str(path)).settings == {"schema": {"type": "integer"}}
    with pytest.raises(InputError, match="neither JSON"):
        Task.named("json").shown({"question": "?", "schema": str(path)})
    with pytest.raises(InputError, match=r"Could not read the schema .*absent\.json"):
        Task.named("json", schema=tmp_path / "absent.json")


def test_a_reply_is_one_line_with_the_named_keys_only():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "s": {"enum": ["é"]}}, "required": ["n"]}
    assert allows(schema, '{"n": 12}')
    assert allows(schema, '{"n": 1, "s": "é"}')
    others = ['{"n": 1.5}', "{}", '{"n": 1, "x": 2}', '{"n":  1}', '{\n"n": 1}', '{"n": 1} ', '{"n": 1']
    assert not any(allows(schema, text) for text in others)


def test_keys_stay_free_where_the_schema_wants_that():
    parts = [{"properties": {name: {"type": "integer"}}} for name in "ab"]
    assert allows({"type": "object", "allOf": parts}, '{"a": 1, "b": 2}')
    assert allows({"type": "object", **parts[0], "additionalProperties": True}, '{"a": 1, "x": 2}')
    assert allows({"type": "object"}, '{"x": [null]}')


def test_patterns_and_steps_are_validated_as_they_are_decoded():
    text = Schema.of({"$schema": "http://json-schema.org/draft-07/schema#", "type": "string", "pattern": "^(a+)+$"})
    assert [not text.errors(value) for value in ("aaa", "a" * 99 + "b")] == [True, False]
    price = Schema.of({"type": "number", "multipleOf": 0.01})
    assert [not price.errors(value) for value in (0.07, 0.075)] == [True, False]


def test_a_recursive_class_is_supported():
    class Part(BaseModel):
        title: str
        parts: list["Part"] = []

    assert allows(Part, '{"title": "x", "parts": [{"title": "y"}]}')
    assert json.loads(Schema.of(Part).shown)["$defs"]["Part"]["properties"]["title"] == {"type": "string"}
