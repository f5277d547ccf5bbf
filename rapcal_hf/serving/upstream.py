"""Other servers behind the gateway: the client for them, and the chat backend that scores their replies."""

import asyncio
import logging
import math
from collections.abc import Awaitable

from rapcal_hf.backends.client import Client, OnChunk
from rapcal_hf.backends.endpoints import Endpoint, ServerError
from rapcal_hf.core.trace import PROBABILITY_COLUMNS
from rapcal_hf.data import Row, Table
from rapcal_hf.data.completions import TOP_COUNT, Completion, Json
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.batching import Batcher
from rapcal_hf.serving.chat_request import Chat
from rapcal_hf.serving.completions import UNSCORED, score_fields, with_flags, without_verdict
from rapcal_hf.serving.errors import HttpError, QueueFull
from rapcal_hf.serving.metrics import Metrics

logger = logging.getLogger(__name__)
# The request is at fault, or may be sent again later. The client gets these statuses unchanged.
_CLIENT_FAULTS = (400, 404, 413, 422, 429)


class Upstream(Client):
    """Raises `HttpError`, and never retries: clients do that, and a reply may have been paid for.

    Args:
        endpoint: It gets the gateway's key, and no header of a client's.
        role: What messages and metrics call it.
        metrics: Counts its failures and times its replies.
    """

    def __init__(self, endpoint: Endpoint, role: str, metrics: Metrics) -> None:
        super().__init__(endpoint, use_proxy=False)
        self._role, self._metrics, self._last_failure = role, metrics, ""

    async def models(self) -> Json:
        return await self._reported(self.request("/models"))

    async def chat(self, body: Json, on_chunk: OnChunk | None = None, *, optional_logprobs: bool = False) -> Json:
        body = {**body, "model": self.endpoint.model} if self.endpoint.model else body
        return await self._reported(self.complete(body, on_chunk, optional_logprobs=optional_logprobs))

    async def _reported(self, request: Awaitable[Json]) -> Json:
        try:
            with self._metrics.upstream_seconds.labels(self._role).time():
                reply = await request
        except ServerError as error:
            raise self._http_error(error) from None
        self._last_failure = ""
        return reply

    def _http_error(self, error: ServerError) -> HttpError:
        # Only the log gets the address, and only the client gets the server's message, which may quote the prompt.
        is_local = error.kind == "unreachable"
        for_client, for_log = (error.summary, error.reason) if is_local else (error.reason, error.summary)
        message = f"The {self._role} server {for_client}."
        status = 400 if error.status == 403 and error.rejects_logprobs else error.status
        if status in _CLIENT_FAULTS:
            self._metrics.upstream_failures.labels(self._role, f"http_{status}").inc()
            headers = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else None
            return HttpError(status, message, error.code, error.param, headers)
        self._metrics.upstream_failures.labels(self._role, error.kind).inc()
        if error.kind != self._last_failure:  # Consecutive failures of one kind are logged once.
            logger.warning("%s %s.", error.url, for_log)
        self._last_failure = error.kind
        return HttpError(504 if error.kind == "timeout" else 502, message, f"upstream_{error.kind}")


class UpstreamChatBackend:
    """An upstream generates the replies, and the head scores them from their logprobs or by reading them.

    A reply that cannot be scored is still returned, with no confidence and a flag that says why.

    Args:
        upstream: Generates the replies.
        scorer: Determines which logprobs are requested. Only the batcher runs it.
        batcher: Scores rows.
        top_logprobs: Whether to record `top_probs` even for a head that does not read them.
    """

    def __init__(self, upstream: Upstream, scorer: HeadScorer, batcher: Batcher, top_logprobs: bool) -> None:
        self.model, self._upstream, self._batcher = upstream.endpoint.model, upstream, batcher
        self._column = scorer.backend.name if scorer.backend.name in PROBABILITY_COLUMNS else None
        self._head, self._has_model = scorer.head, not scorer.reads_a_column
        self._top_logprobs = top_logprobs or self._column == "top_probs"

    async def complete(self, chat: Chat, on_chunk: OnChunk | None) -> tuple[Json, list[Row]]:
        """The scored completion, and each choice's row. `on_chunk` gets all of the text as it arrives, or none."""
        # Only the first line of a short answer is scored, so no more of it may reach the client.
        first_line_only = chat.prompt is not None and chat.prompt.stop_at_newline
        was_streamed = False

        async def relay(chunk: Json) -> None:
            nonlocal was_streamed
            assert on_chunk is not None
            was_streamed = True
            await on_chunk({**chunk, "choices": [_with_asked_logprobs(choice, chat) for choice in chunk["choices"]]})

        completion = await (self._short_answer(chat) if first_line_only else self._ask(chat, on_chunk and relay))
        choices = completion["choices"]
        found = [self._read(chat, choice, first_line_only) for choice in choices]
        rows = await asyncio.gather(*(self._scored(chat, row) for row, _ in found))
        for index, (choice, row, (_, start)) in enumerate(zip(choices, rows, found, strict=True)):
            shown = {**choice, "logprobs": None} if was_streamed else _with_asked_logprobs(choice, chat)
            choices[index] = {"index": index, **shown, **score_fields(row, start)}
        return completion, rows

    async def _ask(self, chat: Chat, on_chunk: OnChunk | None = None, **fields: int) -> Json:
        body = chat.body | fields
        if chat.prompt is not None and chat.request.temperature is None:
            body["temperature"] = 0
        if chat.problem is None and (self._column or self._top_logprobs):
            # llama.cpp lists no token unless at least one alternative is requested.
            listed = max(TOP_COUNT if self._top_logprobs else 1, chat.request.top_logprobs or 0)
            body |= {"logprobs": True, "top_logprobs": listed}
        # A request that would have worked must not fail for what the gateway has added to it.
        return await self._upstream.chat(body, on_chunk, optional_logprobs=not chat.request.logprobs)

    async def _short_answer(self, chat: Chat) -> Json:
        """Use the prompt's token limit unless the client has set one, and a larger one if the model reasons."""
        assert chat.prompt is not None
        if chat.request.max_tokens or chat.request.max_completion_tokens:
            return await self._ask(chat)
        limit, extra = chat.prompt.max_new_tokens, chat.prompt.max_thinking_tokens
        completion = await self._ask(chat, max_tokens=limit)
        if extra and any(reply.is_cut_in_reasoning for reply in Completion.parse_choices(completion)):
            return await self._ask(chat, max_tokens=limit + extra)
        return completion

    def _read(self, chat: Chat, choice: Json, first_line_only: bool) -> tuple[Row, int]:
        """The choice's row, and where its `prediction` starts in the content. A short answer is cut to that."""
        try:
            reply = Completion.parse(choice)
            answer = reply.final_answer(first_line_only)
            top_probs = reply.top_columns(answer) if self._top_logprobs else {}
        except InputError:  # The logprobs are malformed, or are not those of this text.
            reply = Completion.parse({**choice, "logprobs": None})
            answer, top_probs = reply.final_answer(first_line_only), {}
        row = with_flags({**chat.row, **answer.columns(offsets=True), **top_probs}, *chat.flags)
        if self._has_model:
            row.pop("likelihood", None)  # The head's own model gives the one that it was trained on.
        if not first_line_only or reply.non_answers:
            return row, answer.start
        choice["message"]["content"] = answer.text
        choice["finish_reason"] = "length" if "truncated" in answer.flags else "stop"
        match choice.get("logprobs"):
            case {"content": list(tokens)}:
                choice["logprobs"]["content"] = tokens[answer.tokens]
        return row, 0

    async def _scored(self, chat: Chat, row: Row) -> Row:
        flags = row["flags"]
        if {"tool_call", "filtered", "refused"}.intersection(flags):
            return row
        if chat.problem is not None:
            return with_flags(row, UNSCORED)
        if self._column and (row.get(self._column) is None or "placeholder_probs" in flags):
            return with_flags(row, "no_logprobs")
        try:
            (scored,) = await asyncio.wrap_future(self._batcher.submit(Table([row], "the reply")))
        except Exception as error:
            if not isinstance(error, InputError | QueueFull):  # E.g. a reply too long for the head's model to read.
                logger.exception("The head failed on a reply.")
            return with_flags(row, UNSCORED)
        return without_verdict(scored, self._head)


def _with_asked_logprobs(choice: Json, chat: Chat) -> Json:
    """The choice without the logprobs that only the head asked for."""
    if not chat.request.logprobs:
        return {**choice, "logprobs": None}
    match choice.get("logprobs"):
        case {"content": list(tokens)} if all(isinstance(token, dict) for token in tokens):
            count = chat.request.top_logprobs or 0
            tokens = [{**token, "top_logprobs": list(token.get("top_logprobs") or ())[:count]} for token in tokens]
            return {**choice, "logprobs": {**choice["logprobs"], "content": tokens}}
    return choice
