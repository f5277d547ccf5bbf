"""Find the JSON in a reply, and the offsets of each of its values."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from rapcal_hf.core.reasoning import final_answer_span
from rapcal_hf.data.limits import MAX_NESTING, TOO_DEEP

Json: TypeAlias = "dict[str, Json] | list[Json] | str | int | float | bool | None"

_FENCE = re.compile(r"(?im)^[ \t]*```(?:json\w*)?\s+(?=[\[{\"\d-]|(?:true|false|null)\s*```)")
# In prose, "[1]" is more often a citation than the reply.
_OPENING = re.compile(r"""\A\[|(?:\[\s*+){0,32}+\{\s*+["'}]|(?:\[\s*+){1,32}+"|\A\{""")
_PIECE = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]|[^\s\[\]{}",:]+')


@dataclass(frozen=True)
class Node:
    """A JSON value with its offsets in the reply.

    Attributes:
        key: Where the name of an object's member starts, inside its quotes. None for any other value.
        children: An object's members by name, or an array's items by position.
    """

    value: Json
    start: int
    end: int
    key: int | None = None
    children: dict[str, "Node"] = field(default_factory=dict)


def parse_reply(reply: str) -> Node | None:
    """The JSON that a reply gives: all of it, its first fenced block, or the first object or list in its prose.

    None if that is cut off, is not strict JSON, or repeats a key. A part of a broken value is never taken for it.

    >>> node = parse_reply('Here: {"size": 12}.')
    >>> node.value, node.children["size"].start
    ({'size': 12}, 15)
    >>> parse_reply('{"a": {"b": 1}, "c') is None
    True
    """
    offset, end = final_answer_span(reply)
    text = reply[offset:end]
    if fence := _FENCE.search(text):
        start = fence.end()
    else:
        start = opening.start() if not text.startswith('"') and (opening := _OPENING.search(text)) else 0
    try:
        value, stop = json.JSONDecoder().raw_decode(text, start)
        # "3 people came" begins as JSON does.
        if not (fence or isinstance(value, dict | list) or stop == len(text)):
            return None
        pieces = _PIECE.finditer(reply, offset + start, offset + stop)
        return _node(next(pieces), pieces, key=None, depth=0)
    except (ValueError, RecursionError):
        return None


def child_pointer(pointer: str, name: str) -> str:
    """The JSON Pointer of a member or an item.

    >>> child_pointer("/sizes", "S/M")
    '/sizes/S~1M'
    """
    return f"{pointer}/{name.replace('~', '~0').replace('/', '~1')}"


def _node(first: re.Match[str], pieces: Iterator[re.Match[str]], key: int | None, depth: int) -> Node:
    """Read one value from the pieces of a text that the standard decoder has accepted."""
    if first[0] not in ("{", "["):
        return Node(_scalar(first[0]), first.start(), first.end(), key)
    if depth >= MAX_NESTING:
        raise ValueError(TOO_DEEP)
    children: dict[str, Node] = {}
    while (piece := next(pieces))[0] not in ("}", "]"):
        if first[0] == "[":
            children[str(len(children))] = _node(piece, pieces, None, depth + 1)
        elif (name := str(_scalar(piece[0]))) in children:
            raise ValueError(f"repeats the key {name!r}")
        else:
            children[name] = _node(next(pieces), pieces, piece.start() + 1, depth + 1)
    values = {name: child.value for name, child in children.items()}
    return Node(values if first[0] == "{" else list(values.values()), first.start(), piece.end(), key, children)


def _scalar(text: str) -> Json:
    value: Json = json.loads(text)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{text} is no JSON number")
    if isinstance(value, str):
        value.encode()  # An escape may spell half of a character, which no file can hold.
    return value
