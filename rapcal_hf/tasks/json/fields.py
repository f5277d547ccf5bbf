"""The fields of a JSON reply: each leaf, and each property that the schema names and the reply leaves out."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING

from rapcal_hf.data.json_nodes import Json, Node, child_pointer, parse_reply
from rapcal_hf.tasks.json.values import same_value, value_at

if TYPE_CHECKING:
    from rapcal_hf.tasks.json.schemas import Rules, Schema

INVALID_JSON, SCHEMA_MISMATCH = "invalid_json", "schema_mismatch"


@dataclass(frozen=True)
class Field:
    """One decision in a JSON reply.

    Attributes:
        path: The names and positions that lead to it.
        value: None if it is null or left out.
        start: Where the value starts in the reply, after the quote of a string.
        end: Where it ends, before such a quote. A field that is left out ends where it starts.
        rules: The schema's keywords that apply to it.
    """

    path: tuple[str, ...]
    value: Json
    start: int
    end: int
    rules: Rules

    @property
    def pointer(self) -> str:
        return "".join(child_pointer("", name) for name in self.path)

    @property
    def is_left_out(self) -> bool:
        return self.value is None and self.start == self.end

    @property
    def is_blank(self) -> bool:
        """Whether it is null, empty or left out."""
        return self.value in (None, [], {})

    def agrees_with(self, document: object) -> bool:
        """Whether the gold fields, or another reply, have this value here. An omitted field means its `default`."""
        theirs, default = value_at(document, self.path), self.rules.get("default")
        if isinstance(theirs, str) and isinstance(self.value, int | float) and "type" in self.rules:
            with suppress(ValueError):  # A spreadsheet may have stored a number or a boolean as text.
                theirs = json.loads(theirs.lower())
        if self.is_left_out:
            return same_value(None, theirs) or same_value(default, theirs)
        return same_value(self.value, theirs) or (theirs is None and same_value(self.value, default))


@dataclass(frozen=True)
class JsonReply:
    """A reply, read against its schema.

    Attributes:
        fields: In the reply's order. There are none if it does not parse.
        fault: The flag of a reply that does not parse, or does not fit the schema.
    """

    value: Json
    fields: tuple[Field, ...]
    fault: str | None


@lru_cache(maxsize=1024)
def read_reply(reply: str, schema: Schema) -> JsonReply:
    """Parse and validate a reply, and find its fields.

    A model leaves a property out by writing something else in its place: the name of a later one, or the closing
    brace. The field is placed at the first character that rules it out, since that token carries the decision.

    >>> from rapcal_hf.tasks.json.schemas import Schema
    >>> schema = Schema.of({"properties": {"size": {}, "sides": {}, "note": {}}})
    >>> [(field.pointer, field.start, field.end) for field in read_reply('{"sides": [6]}', schema).fields]
    [('/size', 4, 4), ('/sides/0', 11, 12), ('/note', 13, 13)]
    """
    if (node := parse_reply(reply)) is None:
        return JsonReply(None, (), INVALID_JSON)
    fields = sorted(_walk(node, schema, schema.document, ()), key=lambda field: (field.start, field.end))
    return JsonReply(node.value, tuple(fields), None if schema.accepts(node.value) else SCHEMA_MISMATCH)


def _walk(node: Node, schema: Schema, subschema: Rules | bool, path: tuple[str, ...]) -> Iterator[Field]:
    rules = schema.rules_for(subschema, node.value)
    declared = rules.get("properties", {}) if isinstance(node.value, dict) else {}
    if not node.children and not declared:
        quote = isinstance(node.value, str)
        yield Field(path, node.value, node.start + quote, node.end - quote, rules)
    for name, child in node.children.items():
        if child.key is None:
            yield from _walk(child, schema, _item_schema(rules, int(name)), (*path, name))
        else:
            own = declared[name] if name in declared else rules.get("additionalProperties", True)
            yield from _walk(child, schema, own, (*path, name))
    yield from _left_out(node, schema, declared, path)


def _left_out(node: Node, schema: Schema, declared: Rules, path: tuple[str, ...]) -> list[Field]:
    fields, following = [], None
    for name in reversed(declared):
        if name in node.children:
            following = name
            continue
        place = node.end - 1
        if following is not None:
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(name, following, strict=False))
            place = (node.children[following].key or 0) + len(list(shared))
        fields.append(Field((*path, name), None, place, place, schema.rules_for(declared[name], None)))
    return fields[::-1]


def _item_schema(rules: Rules, position: int) -> Rules | bool:
    """Before the draft of 2020, a list under `items` meant what `prefixItems` does."""
    items = rules.get("items", True)
    leading, rest = (items, rules.get("additionalItems", True)) if isinstance(items, list) else ([], items)
    leading = rules.get("prefixItems", leading)
    return leading[position] if position < len(leading) else rest
