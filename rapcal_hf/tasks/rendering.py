"""A row as a conversation or as plain text. Local models and APIs are both prompted from here."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from rapcal_hf.core.prompt_config import PLACEHOLDER, PromptConfig, join_passages
from rapcal_hf.data import Row
from rapcal_hf.errors import InputError

# A logged turn may carry more than `role` and `content`, such as tool calls.
Message: TypeAlias = dict[str, Any]


def chat_messages(row: Row, prompt: PromptConfig, *, cued: bool = False) -> list[Message]:
    """The conversation that the model is to continue.

    Args:
        row: Has `question` or `messages`, and optionally `context`. A logged conversation brings its own instruction
            and history, so those of `prompt` are left out.
        prompt: The instruction, the few-shot examples and the template.
        cued: Whether the examples' replies begin with the `chat_cue`. This needs prefilling of the model's own
            reply, which few servers allow.

    Returns:
        The turns, ending with the one that is to be answered.

    >>> chat_messages({"question": "Who?"}, PromptConfig("Be brief.", examples=()))
    [{'role': 'system', 'content': 'Be brief.'}, {'role': 'user', 'content': 'Question: Who?'}]
    """
    if row.get("messages"):
        return _logged_turns(row)
    template = prompt.template.rpartition("\n")[0] if _has_cue(prompt) else prompt.template
    messages = [{"role": "system", "content": prompt.instruction}] if prompt.instruction else []
    for question, answer, *context in prompt.examples:
        messages += [
            {"role": "user", "content": _fill(template, question, context)},
            {"role": "assistant", "content": _continue(chat_cue(prompt) if cued else "", answer)},
        ]
    return [*messages, {"role": "user", "content": _fill(template, row["question"], row.get("context"))}]


def plain_prompt(row: Row, prompt: PromptConfig) -> str:
    r"""The text that a model without a chat template is to continue. The arguments are `chat_messages`'s.

    >>> plain_prompt({"question": "Who?", "context": "Ann did."}, PromptConfig("Be brief.", examples=()))
    'Be brief.\n\nContext: Ann did.\nQuestion: Who?\nAnswer:'
    """
    if row.get("messages"):
        turns = (f"{turn['role'].capitalize()}: {turn.get('content') or ''}\n" for turn in _logged_turns(row))
        return "".join(turns) + "Assistant:"
    template = f"{prompt.template}\n" if prompt.template.endswith(("{question}", "{context}")) else prompt.template
    shots = [_continue(_fill(template, question, context), answer) for question, answer, *context in prompt.examples]
    asked = _fill(template, row["question"], row.get("context"))
    return "\n\n".join(filter(None, [prompt.instruction, *shots, asked]))


def chat_cue(prompt: PromptConfig) -> str:
    """The template's last line if it has no placeholder. In a chat it belongs to the assistant's turn."""
    return prompt.template.rpartition("\n")[2] if _has_cue(prompt) else ""


def space_after(text: str) -> str:
    """What separates `text` from a word that continues it."""
    return " " if text and not text[-1].isspace() else ""


def with_tool_arguments(turn: Message, *, as_text: bool) -> Message:
    """A logged turn whose tool calls have their arguments as JSON text, or else as an object. Logs hold either."""

    def convert(call: object) -> object:
        if not isinstance(call, dict):
            return call
        if "function" in call:
            return {**call, "function": convert(call["function"])}
        arguments = call.get("arguments")
        if as_text and isinstance(arguments, dict):
            return {**call, "arguments": json.dumps(arguments, ensure_ascii=False, default=str)}
        if not as_text and isinstance(arguments, str):
            return {**call, "arguments": _parse_arguments(arguments)}
        return call

    calls = turn.get("tool_calls")
    return {**turn, "tool_calls": list(map(convert, calls))} if isinstance(calls, list) else turn


def _parse_arguments(text: str) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text or "{}"), dict):
            return arguments
    raise InputError(f"the model's chat template needs a tool's arguments as a JSON object, found {text[:60]!r}")


def _has_cue(prompt: PromptConfig) -> bool:
    return not PLACEHOLDER.search(prompt.template.rpartition("\n")[2])


def _continue(text: str, answer: str) -> str:
    return text + space_after(text) + answer


def _logged_turns(row: Row) -> list[Message]:
    *earlier, last = row["messages"]
    if context := join_passages(row.get("context")):
        last = {**last, "content": f"Context: {context}\n{last.get('content') or ''}"}
    return [*earlier, last]


def _fill(template: str, question: str, passages: str | Sequence[str] | None) -> str:
    context = join_passages(passages)
    if context and "{context}" not in template:
        template = "Context: {context}\n" + template
    # One pass, so that braces in the values are never read as placeholders.
    return PLACEHOLDER.sub(lambda match: question if match[1] == "question" else context, template)
