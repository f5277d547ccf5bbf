"""From a request in OpenAI's format to the row that a head judges, and the prompt that a server gets."""

import secrets
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rapcal_hf.backends.api import prompt_fields, takes_schema
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.serving.refusals import Refused
from rapcal_hf.serving.settings import Wording
from rapcal_hf.tasks import Task

# An object of OpenAI's protocol. Most of its fields only pass through.
Json: TypeAlias = dict[str, Any]
# Proxies such as LiteLLM take an address and a key from these fields.
_NEVER_PASSED_ON = ("api_base", "base_url", "api_key")
_PLAIN_PROMPT = PromptConfig("", examples=(), template="{question}")


class ChatRequest(BaseModel):
    """OpenAI's request. Fields that are not listed here go to the upstream as they are."""

    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)

    messages: list[Json] = Field(min_length=1)
    model: str | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    n: int | None = Field(None, ge=1)
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0)
    response_format: Json | None = None
    context: str | list[str] | None = Field(None, description="Passages that the reply should rest on.")
    choices: list[str] | None = Field(None, description="The options, for a head of the task `choice`.")

    @property
    def reply_schema(self) -> Json | None:
        """The JSON Schema that `response_format` asks for, if any."""
        match self.response_format:
            case None | {"type": "text"}:
                return None
            case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
                return schema
            case {"type": "json_schema", "json_schema": {"schema": other}} if other is not None:
                pass
            case {"type": "json_object"} | {"type": "json_schema", "json_schema": dict()}:
                return {"type": "object"}
        raise InputError("`response_format` must be `text`, `json_object`, or `json_schema` with its `schema`.")


@dataclass
class Chat:
    """One request on its way.

    Attributes:
        request: Its checked fields.
        body: What a server is to be asked.
        row: What the head is shown of it.
        prompt: The head's prompt, if the request is put in it.
        flags: What is odd about every reply to it.
        problem: Why the head cannot judge its replies. An upstream may still write them.
        id: The reply's, which is also that of its row in the log.
    """

    request: ChatRequest
    body: Json
    row: Row = field(default_factory=dict)
    prompt: PromptConfig | None = None
    flags: list[str] = field(default_factory=list)
    problem: InputError | None = None
    id: str = field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")

    @property
    def n(self) -> int:
        return self.request.n or 1


def prompt_of(config: HeadConfig, task: Task, wording: Wording | None) -> PromptConfig | None:
    """The prompt in which a head's questions are put, or None to leave them as clients word them.

    A head on `token_probs` may have learned from any prompt's replies, and cannot tell which. One on `top_probs`
    that learned from bare questions got them from `rapcal answer`, which asks in the task's prompt.
    """
    was_asked_by_us = config.reads == "top_probs" and not config.training.get("conversations")
    if wording == "client" or not (wording or config.prompt or was_asked_by_us):
        return None
    return config.prompt or task.prompt


class ChatReader:
    """Reads requests for one head.

    Args:
        task: The head's.
        prompt: What `prompt_of` gives.
        knows_conversations: Whether the head learned from any.
    """

    def __init__(self, task: Task, prompt: PromptConfig | None, knows_conversations: bool) -> None:
        self._task, self._prompt = task, prompt
        self._has_wording = prompt is not None and bool(
            prompt.instruction or prompt.examples or prompt.template != _PLAIN_PROMPT.template
        )
        self._knows_conversations = knows_conversations

    def read(self, sent: bytes) -> Chat:
        """Raises `Refused` if the body is no request."""
        request, body = _parsed(sent)
        ours = ["context", *["choices"] * self._task.has_options, *_NEVER_PASSED_ON]
        chat = Chat(request, {name: value for name, value in body.items() if name not in ours})
        try:
            self._show(chat)
        except InputError as error:
            if request.context or (request.choices and self._task.has_options):
                raise  # No server would get to see them.
            chat.problem = error
        return chat

    def _show(self, chat: Chat) -> None:
        request, task = chat.request, self._task
        if request.messages[-1].get("role") == "assistant":
            raise InputError("The last message is the assistant's. A reply that was begun for it cannot be judged.")
        turns = [{**turn, "role": "system"} if turn.get("role") == "developer" else turn for turn in request.messages]
        given = {"messages": turns, "context": request.context, **self._settings(request)}
        (row,) = read_table([{name: value for name, value in given.items() if value}])
        is_reshaped = request.reply_schema is not None and not takes_schema(task)
        if self._has_wording and len(turns) == 1 and not (is_reshaped or chat.body.get("tools")):
            row["question"], chat.prompt = row.pop("messages")[0]["content"], self._prompt
            chat.flags.append("rewritten")
        elif self._has_wording and not self._knows_conversations:
            chat.flags.append("unfamiliar_prompt")
        table = Table([row], "the request")
        table.require("question")
        task.check(table)
        shown = row if self._prompt is None else task.shown(row)
        if chat.prompt or request.context or shown.get("messages") != row["messages"]:
            asked = prompt_fields(shown, task, chat.prompt or _PLAIN_PROMPT)
            chat.body = {**asked, **chat.body, "messages": asked["messages"]}
        chat.row = row

    def _settings(self, request: ChatRequest) -> Row:
        """The request's `choices` or schema, if the task takes them. Any object yields to the head's own schema."""
        if self._task.has_options:
            return {"choices": request.choices}
        wants_any_object = (request.response_format or {}).get("type") == "json_object"
        if takes_schema(self._task) and not (wants_any_object and self._task.settings):
            return {"schema": request.reply_schema}
        return {}


def _parsed(sent: bytes) -> tuple[ChatRequest, Json]:
    try:
        body = pydantic_core.from_json(sent, allow_inf_nan=False)
    except ValueError as error:
        raise Refused(400, f"The body is not JSON in UTF-8: {error}.", "invalid_json") from None
    try:
        return ChatRequest.model_validate(body), body
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else None
        reason = f"`{name}`: {fault['msg']}." if name else "The body must be a JSON object with `messages`."
        raise Refused(400, reason, "invalid_value", param=name) from None
