"""Other libraries' documents, messages and records as a row's values. None of those libraries is imported."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import TypeGuard, cast

import pydantic_core

from rapcal_hf.core.rows import Row
from rapcal_hf.data.plain import BadValue, is_blank, show
from rapcal_hf.data.values import PARSERS
from rapcal_hf.errors import InputError

# By the `type` of a LangChain message, which has no `role`.
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "system": "system", "tool": "tool"}


def is_list(value: object) -> TypeGuard[Iterable[object]]:
    """Whether it holds several values in order. A pydantic object is iterable too, over its fields."""
    is_one = isinstance(value, str | bytes | Mapping | set | frozenset) or hasattr(value, "model_dump")
    return isinstance(value, Iterable) and not is_one


def as_context(context: object) -> object:
    """A passage, or a list of them, as the column `context` takes it. A record becomes its JSON.

    >>> as_context(["It opens at 9.", {"text": "Tea is free.", "id": 7}, {"stock": 3}])
    ['It opens at 9.', {'text': 'Tea is free.', 'id': 7}, '{"stock":3}']
    """
    match context:
        case object(page_content=str(text)):  # LangChain's Document
            return text
        case object(get_content=content) if callable(content):  # LlamaIndex's nodes, whose `text` can raise
            return content()
        case [document, Real()] if hasattr(document, "page_content"):  # A vector store's hit, with its score
            return as_context(document)
        case Iterable() if is_list(context):
            return [as_context(passage) for passage in context]
        case Mapping():
            with suppress(BadValue):  # The column reads a document, such as {"title": ..., "text": ...}, itself.
                PARSERS["context"](context)
                return context
    if isinstance(context, str | Real) or is_blank(context):
        return context
    if is_record(context):
        return as_json(context)
    raise InputError(
        f"Expected a context to be text, a document, a dictionary or a list of those, found {show(context)}."
    )


def as_message(message: object) -> object:
    """A message of OpenAI's SDK, LangChain or LlamaIndex as a dictionary. Any other value stays as it is."""
    if not isinstance(message, Mapping):
        role = getattr(message, "role", None) or _ROLES.get(str(getattr(message, "type", None)))
        if not (isinstance(role, str) and hasattr(message, "content")):
            return message
        calls = getattr(message, "tool_calls", None) if hasattr(message, "role") else None
        turn = {"role": getattr(role, "value", role), "content": message.content}
        message = {**turn, "tool_calls": calls} if calls else turn
    if isinstance(calls := message.get("tool_calls"), list):  # A dictionary may hold the SDK's objects too.
        return {**message, "tool_calls": pydantic_core.to_jsonable_python(calls, exclude_none=True, fallback=str)}
    return message


def is_conversation(value: object) -> bool:
    first = as_message(value[0]) if isinstance(value, list | tuple) and value else None
    return isinstance(first, Mapping) and {"role", "content"} <= first.keys()


def as_reply(reply: object) -> object:
    """The content of an assistant's message, or of a completion with one choice. Any other value stays as it is."""
    match reply:
        case object(choices=[object(message=message)]):
            reply = message
    match as_message(reply):
        case {"role": "assistant", "content": _} as turn:
            try:
                turns = PARSERS["messages"]([{"role": "user", "content": ""}, turn])
            except BadValue:
                raise InputError(f"Expected the assistant's message to have text, found {show(turn)}.") from None
            return cast(list[Row], turns)[-1]["content"]
    return reply


def is_record(value: object) -> bool:
    """Whether it is a dictionary, or an instance of a pydantic class or a dataclass."""
    return isinstance(value, Mapping) or any(hasattr(type(value), n) for n in ("model_dump", "__dataclass_fields__"))


def as_json(value: object) -> str:
    """A record's JSON, under the names that its schema has."""
    try:
        return pydantic_core.to_json(dict(value) if isinstance(value, Mapping) else value, by_alias=True).decode()
    except pydantic_core.PydanticSerializationError as error:
        raise InputError(f"{show(value)} cannot be written as JSON: {error}.") from None
