"""A JSON Schema, checked once. Nothing here opens a connection: a `$ref` can point only into its own document."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import chain, islice, product
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any, TypeAlias

import jsonschema
from llguidance import LLMatcher
from pydantic_core import SchemaError, SchemaValidator, ValidationError, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from rapcal_hf.data.json_nodes import Json
from rapcal_hf.data.plain import BadValue, plain, show, structure_in_text
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.json.values import value_at

if TYPE_CHECKING:
    from pydantic import BaseModel
    from referencing._core import Resolver

# One object of a schema. Each keyword's value has a type of its own, which the meta-schema has checked.
Rules: TypeAlias = dict[str, Any]

MAX_SCHEMA_CHARACTERS = 100_000
_MOST_COMBINED = 1_000
_LONGEST_MESSAGE = 200
_COMBINERS = ("allOf", "anyOf", "oneOf")
# They cost tokens, and tell a model nothing that the rest does not.
_UNSHOWN = ("title", "$schema", "$id", "$comment")
_GAPS = " Parquet and Datasets fill the gaps of a column of objects with null, so store schemas as JSON text there."


class Schema:
    """A validated JSON Schema with its compiled grammar. Get one from `Schema.of`.

    >>> schema = Schema.of({"type": "object", "properties": {"size": {"type": "integer"}}})
    >>> schema.errors({"size": 3}), schema.errors({"size": "3"})
    ({}, {('size',): "'3' is not of type 'integer'"})

    Attributes:
        document: The JSON Schema. The order of its `properties` is the order in which a model writes them.
        model: The pydantic class that it came from, if any.
        text: The document as JSON.
        grammar: The llguidance grammar for constrained decoding.
    """

    def __init__(self, document: Rules, model: "type[BaseModel] | None" = None) -> None:
        self.document, self.model, self.text = document, model, json.dumps(document)
        declared = {"$schema": str(document.get("$schema"))}
        draft = jsonschema.validators.validator_for(declared, default=jsonschema.Draft202012Validator)
        if draft is jsonschema.Draft3Validator:
            raise InputError("The schema is written in draft-03, which is not supported. Use draft-04 or later.")
        self._dialect = draft.ID_OF(draft.META_SCHEMA)
        self._specification = specification_with(self._dialect)
        self._meta_validator = draft(draft.META_SCHEMA, registry=Registry())
        self._check_form(document)
        self._resolver = self._resolver_of(document)
        self._check_support()
        # A `$schema` would switch back to the stock keywords, and jsonschema's default registry would download.
        validator = jsonschema.validators.extend(draft, {"pattern": _pattern, "multipleOf": _multiple_of})
        self._validator = validator(self._without("$schema"), registry=Registry())
        self.grammar = self._compile()

    @staticmethod
    def of(source: object) -> "Schema":
        """The schema of a dictionary, of JSON text or of a pydantic class. An equal source gives the same object.

        Raises:
            InputError: If it is invalid, points outside itself, or has a keyword that decoding cannot enforce.
        """
        if isinstance(source, Schema):
            return source
        if isinstance(source, type):
            return _of_class(source)
        try:
            return _of_text(source if isinstance(source, str) else json.dumps(plain(source)))
        except BadValue as error:
            raise InputError(f"The schema {error}.") from None
        except TypeError as error:
            raise InputError(f"The schema is not JSON: {error}.") from None

    @cached_property
    def shown(self) -> str:
        """The schema as it appears in a prompt."""
        document = self._without(*_UNSHOWN)
        for rules in self._subschemas(document):
            if rules.get("additionalProperties") is False:
                del rules["additionalProperties"]
        return json.dumps(document, ensure_ascii=False)

    def errors(self, value: Json) -> dict[tuple[str, ...], str]:
        """The path of each part of a value that is invalid, also by the validators of a pydantic class, and why."""
        found = [fault for error in self._validator.iter_errors(value) for fault in _faults(error)]
        try:
            self.instance(value)
        except ValidationError as invalid:
            # The path of an error in a union also names its branch, and the schema has found those.
            own = [(error["loc"], error["msg"]) for error in invalid.errors()]
            found += [fault for fault in own if not found or value_at(value, list(map(str, fault[0]))) is not None]
        return {tuple(map(str, path)): shorten(message, _LONGEST_MESSAGE) for path, message in reversed(found)}

    def instance(self, value: Json) -> object:
        """The value as users get it: an instance of the pydantic class, or else as it is."""
        return value if self.model is None else self.model.model_validate_json(json.dumps(value))

    def unknown_keys(self, gold: object) -> set[str]:
        """The keys of a gold object that have a value, and that a schema with named properties does not ask for."""
        rules = self.rules_for(self.document, None)
        is_open = any(map(rules.get, ("additionalProperties", "anyOf", "oneOf")))
        if is_open or not rules["properties"] or not isinstance(gold, dict):
            return set()
        return {key for key, value in gold.items() if value is not None} - {*rules["properties"], *rules["required"]}

    def rules_for(self, subschema: Rules | bool, value: Json) -> Rules:
        """The keywords that apply to a value, with those of its `$ref`, its `allOf` and its branch of a union.

        For null, or a value that fits no branch, that is the first which is not null.
        """
        if not isinstance(subschema, dict):
            return {}
        parts = [*_referred(subschema, self._resolver), *subschema.get("allOf", ())]
        for branches in filter(None, map(subschema.get, ("anyOf", "oneOf"))):
            others = [branch for branch in branches if isinstance(branch, dict) and branch.get("type") != "null"]
            fitting = (branch for branch in branches if self._validator.evolve(schema=branch).is_valid(value))
            parts += islice(others if value is None else chain(fitting, others), 1)
        found = [subschema, *(self.rules_for(part, value) for part in parts)]
        merged = {keyword: rule for rules in reversed(found) for keyword, rule in rules.items()}
        properties = {name: rule for rules in found for name, rule in rules.get("properties", {}).items()}
        required = [name for rules in found for name in rules.get("required", ())]
        return {**merged, "properties": properties, "required": required}

    def _without(self, *keywords: str) -> Rules:
        document = copy.deepcopy(self.document)
        for rules, keyword in product(self._subschemas(document), keywords):
            rules.pop(keyword, None)
        return document

    def _subschemas(self, document: Rules) -> list[Rules]:
        """The schema, or a copy of it, and all within it. That includes what only a `$ref` reaches, as in OpenAPI."""
        found: dict[int, Rules] = {}

        def add(rules: object) -> None:
            if isinstance(rules, dict) and id(rules) not in found:
                found[id(rules)] = rules
                for part in self._specification.subresources_of(rules):
                    add(part)

        add(document)
        resolver, followed = self._resolver_of(document), 0
        while unfollowed := list(found.values())[followed:]:
            followed = len(found)
            for target in (target for rules in unfollowed for target in _referred(rules, resolver)):
                if id(target) not in found:
                    self._check_form(target)
                    add(target)
        return list(found.values())

    def _resolver_of(self, document: Rules) -> "Resolver[Rules]":
        return Registry().resolver_with_root(self._specification.create_resource(document))

    def _check_form(self, schema: Rules | bool) -> None:
        if fault := jsonschema.exceptions.best_match(self._meta_validator.iter_errors(schema)):
            place = "".join(f"/{step}" for step in fault.absolute_path) or "its top"
            advice = _GAPS if fault.instance is None else ""
            raise InputError(f"The schema is invalid at {place}: {fault.message[:300]}.{advice}")

    def _check_support(self) -> None:
        for subschema in self._subschemas(self.document):
            if subschema is not self.document and (own := self._specification.id_of(subschema)):
                raise InputError(f"The schema has an inner $id, {show(own)}, which is not supported. Remove it.")
            if "patternProperties" in subschema:  # jsonschema matches them by backtracking, which may never end.
                raise InputError("The schema has patternProperties, which is not supported. Use additionalProperties.")
            try:
                _matcher_of(subschema.get("pattern", ""))
            except SchemaError as error:
                cause = str(error).rpartition("error: ")[2]
                raise InputError(
                    f"The schema's pattern {show(subschema['pattern'])} cannot be used: {cause}."
                ) from None
            combined: list[object] = [subschema]
            for rules in combined:  # It grows as it is read.
                if isinstance(rules, dict):
                    combined += _referred(rules, self._resolver)
                    combined += [part for keyword in _COMBINERS for part in rules.get(keyword, ())]
                if len(combined) > _MOST_COMBINED:
                    raise InputError(
                        f"The schema combines over {_MOST_COMBINED:,} schemas for one value, or has a $ref that leads "
                        f"back to itself, at {show(subschema)}."
                    )

    def _compile(self) -> str:
        document = {**self._without("$schema", "x-guidance"), "$schema": self._dialect}
        grammar = _grammar(document)
        if problem := LLMatcher.validate_grammar(grammar):
            cause = " ".join(problem.partition("Enable '")[0].split()).replace(
                "oneOf constraints", "overlapping oneOf"
            )
            raise InputError(f"The schema is not supported, since decoding cannot enforce it: {cause}")
        # JSON Schema allows any further key by default, and a small model then invents keys until it is truncated.
        subschemas = self._subschemas(document)
        if not any(map(_shares_its_keys, subschemas)):
            for rules in subschemas:
                if (named := rules.get("properties")) and set(rules.get("required", ())) <= named.keys():
                    rules.setdefault("additionalProperties", False)
        closed = _grammar(document)
        return grammar if LLMatcher.validate_grammar(closed) else closed


def read_schema(path: Path) -> Schema:
    """The schema in a JSON file. Errors name the file."""
    try:
        with path.open("rb") as file:
            content = file.read(4 * MAX_SCHEMA_CHARACTERS + 4)
        return Schema.of(content.decode(json.detect_encoding(content)))
    except OSError as error:
        raise InputError(f"Could not read the schema {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


@lru_cache(maxsize=256)
def _of_text(text: str) -> Schema:
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise BadValue(f"has {len(text):,} characters, over the limit of {MAX_SCHEMA_CHARACTERS:,}")
    document = structure_in_text(text)
    if not isinstance(document, dict):
        raise BadValue(f'must be an object such as {{"type": "object", "properties": ...}}, found {show(document)}')
    return Schema(document)


@lru_cache(maxsize=256)
def _of_class(model: type) -> Schema:
    from pydantic import BaseModel, PydanticUserError

    if not issubclass(model, BaseModel):
        raise InputError(f"The schema {model.__name__} is a class, but not a subclass of pydantic's BaseModel.")
    try:
        return Schema(model.model_json_schema(), model)
    except PydanticUserError as error:
        raise InputError(f"The class {model.__name__} has no JSON Schema: {error.message}") from error


def _referred(rules: Rules, resolver: "Resolver[Rules]") -> list[Rules | bool]:
    if (reference := rules.get("$ref")) is None:
        return []
    if not str(reference).startswith("#"):
        raise InputError(
            f"The schema's $ref {show(reference)} points outside it, and is never fetched. Copy that schema into "
            "`$defs`, and refer to it as #/$defs/NAME."
        )
    try:
        return [resolver.lookup(reference).contents]
    except (Unresolvable, ValueError, TypeError):
        raise InputError(f"The schema's $ref {show(reference)} points to nothing in it.") from None


def _faults(error: jsonschema.ValidationError) -> Iterator[tuple[Sequence[str | int], str]]:
    """Where an error lies, and its message. jsonschema blames an object for its keys, and a union for its branches."""
    path, value = tuple(error.absolute_path), error.instance
    branches = defaultdict(list)
    for inner in error.context:
        branches[inner.relative_schema_path[0]].append(inner)
    if fitting := [own for own in branches.values() if all(e.validator != "type" or e.relative_path for e in own)]:
        yield from (fault for inner in min(fitting, key=len) for fault in _faults(inner))
    elif error.validator == "required":
        yield from (((*path, key), "is required") for key in error.validator_value if key not in value)
    elif error.validator == "additionalProperties":
        named = error.schema.get("properties", {})
        yield from (((*path, key), "is not in the schema") for key in value if key not in named)
    else:
        yield path, error.message.replace(repr(value), show(value)) if len(repr(value)) > 60 else error.message


def _pattern(_: object, pattern: str, value: Json, __: Rules) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not _matcher_of(pattern).isinstance_python(value):
        yield jsonschema.ValidationError(f"does not match {pattern}")


@lru_cache(maxsize=256)
def _matcher_of(pattern: str) -> SchemaValidator:
    """Rust's engine, whose time is linear in the text. Python's may never finish on a client's pattern."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern))


def _multiple_of(_: object, step: float, value: Json, __: Rules) -> Iterator[jsonschema.ValidationError]:
    """Check in decimal arithmetic, as the decoder does. As floats, 0.07 is not a multiple of 0.01."""
    if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"is not a multiple of {step}")


def _shares_its_keys(rules: Rules) -> bool:
    """Whether several schemas describe one object here, so that none of them lists all of its keys."""
    sources = len(rules.get("allOf", ())) + sum(
        keyword in rules for keyword in ("properties", "$ref", "anyOf", "oneOf")
    )
    return sources > 1


def _grammar(document: Rules) -> str:
    """One line with the usual spaces, so that no reply can spend its tokens on white space."""
    return LLMatcher.grammar_from_json_schema(
        json.dumps(document), overrides={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    )
