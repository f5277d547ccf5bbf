"""From a request in OpenAI's format to the row that a head scores, and the prompt that a server gets."""

import logging
import secrets
from dataclasses import dataclass, field, replace
from functools import partial

from rapcal_hf.backends.api import prompt_fields
from rapcal_hf.backends.client import strict_json
from rapcal_hf.core.prompt_config import PromptConfig, adds_text
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.completions import Json
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving import threads
from rapcal_hf.serving.schemas import ChatRequest
from rapcal_hf.serving.settings import ServerSettings

logger = logging.getLogger(__name__)
# Proxies such as LiteLLM take an address and a key from the first three. The last is for the gateway itself.
_NEVER_PASSED_ON = ("api_base", "base_url", "api_key", "best_of")
_LIGHT_BYTES = 2**14
_PLAIN_PROMPT = PromptConfig("", examples=(), template="{question}")


@dataclass
class Chat:
    """One request in progress.

    Attributes:
        request: Its validated fields.
        body: What to send to another server.
        row: The request as a row for the head.
        prompt: The head's prompt, if the request is wrapped in it.
        flags: The flags of every reply to it.
        problem: Why the head cannot score its replies. An upstream may still generate them.
        id: The id of the reply, and of its row in the log.
        is_light: Whether it is so small, with its reply if that has come, that no step takes long.
        added: The fields of `request` that the client did not set.
    """

    request: ChatRequest
    body: Json
    row: Row = field(default_factory=dict)
    prompt: PromptConfig | None = None
    flags: list[str] = field(default_factory=list)
    problem: InputError | None = None
    id: str = field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")
    is_light: bool = False
    added: frozenset[str] = frozenset()

    @property
    def n(self) -> int:
        return self.request.n or 1


class ChatReader:
    """Reads requests for one head. It wraps a single user message in the prompt that the head was trained on.

    A head that reads `token_probs` does not know that prompt. One that reads `top_probs`, and was trained on plain
    questions, got its rows from `rapcal answer`, which uses the task's prompt.
    """

    def __init__(self, scorer: HeadScorer, settings: ServerSettings) -> None:
        config, self._task = scorer.head.config, scorer.task
        self._columns = ("context", *self._task.input_columns)
        knows_conversations = bool(config.training.get("conversations"))
        knows_prompt = config.prompt or (config.reads == "top_probs" and not knows_conversations)
        uses_prompt = settings.prompt == "head" if settings.prompt else knows_prompt
        self._prompt = (config.prompt or self._task.prompt) if uses_prompt else None
        self._finds_evidence = bool(config.readers)
        suits_any_prompt = knows_conversations or scorer.head.has_only_readers
        if settings.upstream and not (knows_prompt or settings.prompt or suits_any_prompt):
            logger.warning(
                "This head does not know its training prompt, so requests go upstream unchanged. If `rapcal "
                "answer --base-url` generated its rows, add --prompt head. Otherwise --prompt client silences this."
            )

    async def read(self, request: ChatRequest, body: Json, size: int) -> Chat:
        """`body` is the request as it was sent, of `size` bytes. It may carry `context` and the task's inputs."""
        # The cost of an input such as a schema does not follow from its size.
        is_light = size <= _LIGHT_BYTES and not self._task.input_columns and (request.n or 1) == 1
        return replace(await threads.run(partial(self._read, request, body), is_light=is_light), is_light=is_light)

    def _read(self, request: ChatRequest, body: Json) -> Chat:
        strict_json(body, "The body")  # It must be serialisable for the log.
        chat, inputs = Chat(request, without_columns(body, (*self._columns, *_NEVER_PASSED_ON))), self._inputs(body)
        try:
            self._prepare(chat, inputs)
        except InputError as error:
            if inputs:
                raise  # An upstream would answer without them.
            chat.problem = error
        return chat

    def _inputs(self, fields: Json) -> Row:
        """Those of a request's fields that the task reads, and that are set."""
        return {name: fields[name] for name in self._columns if fields.get(name) not in (None, "", [])}

    def _prepare(self, chat: Chat, inputs: Row) -> None:
        request, task = chat.request, self._task
        if request.messages[-1].get("role") == "assistant":
            raise InputError("The last message is the assistant's. A prefilled reply cannot be scored.")
        turns = [{**turn, "role": "system"} if turn.get("role") == "developer" else turn for turn in request.messages]
        schema = request.reply_schema
        # A request for any object yields to the head's own schema.
        if schema and not (task.settings and request.response_format == {"type": "json_object"}):
            inputs = self._inputs({**inputs, "schema": schema})
        (row,) = read_table([{"messages": turns, **inputs}])
        if parts := row.get("attachments"):
            raise InputError(f"A message's `content` must be text, and one of its parts is {parts[0]['type']!r}.")
        if self._finds_evidence and isinstance(request.context, str) and isinstance(row.get("context"), list):
            row["context"] = [request.context]  # It looks like a list, but offsets must count the text as it was sent.
        if self._prompt is not None and adds_text(self._prompt):
            suits_task = schema is None or task.reply_schema(row) is not None
            if len(turns) == 1 and suits_task and not chat.body.get("tools"):
                row["question"], chat.prompt = row.pop("messages")[0]["content"], self._prompt
                chat.flags.append("rewritten")
        table = Table([row], "the request")
        table.require("question")
        task.check(table)
        shown = row if self._prompt is None else task.shown(row)
        if chat.prompt or request.context or shown.get("messages") != row["messages"]:
            asked = prompt_fields(shown, task, chat.prompt or _PLAIN_PROMPT)
            chat.body = {**asked, **chat.body, "messages": asked["messages"]}
        chat.row = row
