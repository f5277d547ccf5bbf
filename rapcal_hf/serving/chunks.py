"""Between a whole completion and the chunks of a stream."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeAlias

from rapcal_hf.serving.chat_request import Json

# Sends a chunk on to the client.
Relay: TypeAlias = Callable[[Json], Awaitable[None]]


class Assembly:
    """Gathers a stream into what a head needs of the completion: each choice's text, tokens and end.

    >>> assembly = Assembly()
    >>> assembly.add({"choices": [{"index": 0, "delta": {"content": "Li"}}]}) is None
    False
    >>> assembly.add({"choices": [{"index": 0, "delta": {"content": "ma"}, "finish_reason": "stop"}]})["choices"]
    [{'index': 0, 'delta': {'content': 'ma'}, 'finish_reason': None}]
    >>> assembly.completion()["choices"][0]["message"]
    {'content': 'Lima'}
    """

    def __init__(self) -> None:
        self._fields: Json = {}
        self._choices: dict[int, Json] = {}
        self._deltas: dict[int, list[Json]] = defaultdict(list)
        self._tokens: dict[int, list[Json]] = defaultdict(list)

    @property
    def is_finished(self) -> bool:
        return bool(self._choices) and all(choice.get("finish_reason") for choice in self._choices.values())

    def add(self, chunk: Json) -> Json | None:
        """Return what the client can have at once. The end of a choice waits for its confidence, and so `usage`."""
        self._fields |= {name: value for name, value in chunk.items() if value is not None}
        passing = []
        for choice in chunk.get("choices") or ():
            index, delta = choice.get("index") or 0, choice.get("delta") or {}
            tokens = (choice.get("logprobs") or {}).get("content") or []
            if type(index) is not int:
                raise TypeError
            self._choices.setdefault(index, {}).update((k, v) for k, v in choice.items() if v is not None)
            self._deltas[index].append({name: value for name, value in delta.items() if value})
            self._tokens[index] += tokens
            if self._deltas[index][-1] or tokens or not choice.get("finish_reason"):
                passing.append({**choice, "finish_reason": None})
        if not passing:
            return None
        return {name: value for name, value in chunk.items() if name != "usage"} | {"choices": passing}

    def completion(self) -> Json:
        choices = []
        for index, last in sorted(self._choices.items()):
            deltas = self._deltas[index]
            # Of a tool call or a thought it only matters that there is one.
            message = {name: value for delta in deltas for name, value in delta.items()}
            message["content"] = "".join(_text_of(delta.get("content", "")) for delta in deltas)
            rest = {name: value for name, value in last.items() if name != "delta"}
            choices.append({**rest, "index": index, "message": message, "logprobs": {"content": self._tokens[index]}})
        return {**self._fields, "choices": choices}


def chunk_of(completion: Json, choices: list[Json]) -> Json:
    """A chunk with these choices, and with the completion's `id`, `model` and the like."""
    fields = {name: value for name, value in completion.items() if name != "usage"}
    return {**fields, "object": "chat.completion.chunk", "choices": choices}


def message_chunks(completion: Json) -> Iterator[Json]:
    """One chunk for the whole message of each choice."""
    for choice in completion["choices"]:
        delta = dict(choice["message"])
        if isinstance(calls := delta.get("tool_calls"), list):
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
        yield chunk_of(completion, [{"index": choice["index"], "delta": delta, "finish_reason": None}])


def closing_chunks(completion: Json, *, include_usage: bool) -> Iterator[Json]:
    """For each choice, the chunk with its `finish_reason` and its confidence; and then the one with `usage`."""
    for choice in completion["choices"]:
        rest = {name: value for name, value in choice.items() if name != "message"}
        yield chunk_of(completion, [{**rest, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}])
    if include_usage and completion.get("usage"):
        yield {**chunk_of(completion, []), "usage": completion["usage"]}


def _text_of(content: object) -> str:
    """Some servers stream a list of parts."""
    if not isinstance(content, list):
        return str(content)
    return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
