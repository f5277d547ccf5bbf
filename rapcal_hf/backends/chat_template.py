"""A tokenizer's chat template, whose quirks are detected by rendering test messages."""

import json
import logging
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from rapcal_hf.core.reasoning import closing_tag
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.rendering import Message, space_after, with_tool_arguments

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)
# Templates that print today's date would give a head another prompt every day.
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_FIXED_DATE = datetime(2025, 1, 1)
_SYSTEM, _USER, _REPLY = ({"role": role, "content": f"@{role}@"} for role in ("system", "user", "assistant"))
# JSON that was encoded twice, or printed as a Python dictionary.
_MANGLED = re.compile(r"""\\"@key@|'@key@'""")


class ChatTemplate:
    """Renders a conversation up to where the assistant's own words begin.

    Args:
        tokenizer: Has a chat template.
        opens_reply: Whether to continue from the template's generation prompt as the template itself does before a
            reply. gpt-oss's, for one, stops before the name of a channel.

    Attributes:
        spaces_reply: Whether a space comes before the first word of a reply. It belongs to that word's token.
        endings: What the template may write after a reply.
    """

    # Some templates for images read only a list of parts, and print nothing of a plain string.
    _takes_parts = False

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", *, opens_reply: bool = True) -> None:
        self._tokenizer, self._opens_reply = tokenizer, opens_reply
        self._source = _TODAY.sub(
            lambda call: json.dumps(_FIXED_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        self._takes_parts = "@user@" not in self._try([_USER])
        try:
            asked, answered = self._apply([_USER]), self._apply([_USER, _REPLY], add_generation_prompt=False)
            if "@user@" not in asked:
                raise InputError("it leaves out what the user says")
        except InputError as error:
            raise InputError(
                f"This model's chat template cannot be used: {error.__cause__ or error}. If its file is damaged, copy "
                "or download it again. Else prompt in plain text with --no-chat-template (in Python, "
                "use_chat_template=False)."
            ) from error
        self._has_system_role = "@system@" in self._try([_SYSTEM, _USER])
        before, _, after = answered.partition("@assistant@")
        before_earlier, _, after_earlier = self._try([_USER, _REPLY, _USER]).partition("@assistant@")
        # Where earlier replies follow the generation prompt directly, the last one only adds empty reasoning.
        stops_short = opens_reply and before.startswith(asked) and before_earlier != asked and before != answered
        self._opening = before.removeprefix(asked).rstrip(" ") if stops_short else ""
        self.spaces_reply = before.endswith(" ")
        self.endings = [after, after_earlier] if self._opening and not closing_tag(asked) else [after]

    def render(self, messages: Sequence[Message], cue: str = "") -> str:
        """The conversation, then the opening of the assistant's turn, then `cue` as its first words."""
        if not self._has_system_role and len(messages) > 1 and messages[0]["role"] == "system":
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        text = self._apply(messages) + self._opening
        # Some templates open a reasoning block whatever they are told; short answers need it closed.
        if (closing := closing_tag(text)) and (self._opens_reply or closing == "</think>"):
            text += f"\n{closing}\n\n"
        return text + (space_after(text) if cue and self.spaces_reply and self._opens_reply else "") + cue

    def conform(self, turn: Message) -> Message:
        """A logged turn, with the arguments of its tool calls in the form that this template reads."""
        if not turn.get("tool_calls") or len(self._argument_types) != 1:
            return turn
        return with_tool_arguments(turn, as_text=str in self._argument_types)

    @cached_property
    def _argument_types(self) -> set[type]:
        types: set[type] = set()
        for arguments in ({"@key@": "@value@"}, '{"@key@": "@value@"}'):
            call = {"id": "123456789", "type": "function", "function": {"name": "tool", "arguments": arguments}}
            text = self._try([_USER, {"role": "assistant", "content": "", "tool_calls": [call]}, _USER])
            if "@value@" in text and not _MANGLED.search(text):
                types.add(type(arguments))
        if not types:
            logger.warning("This model's chat template does not show tool calls, so the model will not read them.")
        return types

    def _apply(self, messages: Sequence[Message], *, add_generation_prompt: bool = True) -> str:
        if self._takes_parts:
            messages = [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in messages]
        try:
            return self._tokenizer.apply_chat_template(
                list(messages),
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                enable_thinking=False,
                chat_template=self._source,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(f"the model's chat template rejects this conversation: {error}") from error

    def _try(self, messages: Sequence[Message]) -> str:
        try:
            return self._apply(messages)
        except InputError:
            return ""
