"""Other servers behind the gateway: the client for them, and the chat backend that scores their replies."""

import logging
import math
from collections.abc import Awaitable, Collection
from functools import partial
from itertools import starmap

from rapcal_hf.backends.client import OnChunk
from rapcal_hf.backends.completer import Completer
from rapcal_hf.backends.endpoints import Endpoint, ServerError
from rapcal_hf.backends.replies import ServerReply, read_replies
from rapcal_hf.backends.window import CONTEXT_CUT
from rapcal_hf.core.flags import outcome_of
from rapcal_hf.core.trace import PROBABILITY_COLUMNS
from rapcal_hf.data import Row, Table
from rapcal_hf.data.completions import TOP_COUNT, VERDICT, FinalAnswer, Json
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving import threads
from rapcal_hf.serving.chat_request import Chat
from rapcal_hf.serving.completions import UNSCORED, score_fields, with_flags, without_verdict
from rapcal_hf.serving.errors import HttpError, QueueFull
from rapcal_hf.serving.metrics import Metrics
from rapcal_hf.serving.scoring import Scoring

logger = logging.getLogger(__name__)
# The client can act on these, so it gets them unchanged. A 401 or a 403 is about the gateway's key, not the client's.
_PASSED_ON = (400, 402, 404, 408, 409, 413, 422, 429, 503, 504)
_LIGHT_CHARACTERS, _LIGHT_TOKENS = 4096, 512


class Upstream:
    """Raises `HttpError`, and retries no failure: clients do that, and a reply may have been paid for.

    Args:
        endpoint: It gets the gateway's key, and no header of a client's.
        role: What messages and metrics call it.
        metrics: Counts its failures and times its replies.
    """

    def __init__(self, endpoint: Endpoint, role: str, metrics: Metrics) -> None:
        self.endpoint, self.client = endpoint, Completer(endpoint, use_proxy=False)
        self._role, self._metrics, self._last_failure = role, metrics, ""

    async def models(self) -> Json:
        return await self._reported(self.client.request("/models"))

    async def chat(self, chat: Chat, added: Json, required: Collection[str], on_chunk: OnChunk | None = None) -> Json:
        """The reply to a request with the `added` fields. Only a token limit among those may be raised."""
        # A client that keeps the message of a stream sends our fields back with it.
        turns = [without_columns(t, VERDICT) if t.get("role") == "assistant" else t for t in chat.body["messages"]]
        body = {**chat.body, **added, "messages": turns} | (
            {"model": self.endpoint.model} if self.endpoint.model else {}
        )
        return await self._reported(
            self.client.complete(
                body, on_chunk, required=required, prompt=chat.prompt, may_raise_limit="max_tokens" in added
            )
        )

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
        status = 400 if error.status == 403 and error.refuses_logprobs else error.status
        is_passed_on = status in _PASSED_ON and error.kind != "key_refused"
        cause = f"http_{status}" if is_passed_on else error.kind
        self._metrics.upstream_failures.labels(self._role, cause).inc()
        if not is_passed_on or status == 402 or (status or 0) >= 500:
            if cause != self._last_failure:  # Consecutive failures of one cause are logged once.
                logger.warning("%s %s.", error.url, for_log)
            self._last_failure = cause
        headers = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else None
        if status and is_passed_on:
            return HttpError(status, message, error.code, error.param, headers)
        return HttpError(504 if error.kind == "timeout" else 502, message, f"upstream_{error.kind}", headers=headers)


class UpstreamChatBackend:
    """An upstream generates the replies, and the head scores them from their logprobs or by reading them.

    A reply that cannot be scored is still returned, with no confidence and a flag that says why.

    Args:
        upstream: Generates the replies.
        scorer: Determines which logprobs are requested.
        scoring: Scores rows.
        top_logprobs: Whether to record `top_probs` even for a head that does not read them.
    """

    def __init__(self, upstream: Upstream, scorer: HeadScorer, scoring: Scoring, top_logprobs: bool) -> None:
        self.model, self._upstream, self._scoring = upstream.endpoint.model, upstream, scoring
        self._column = scorer.backend.name if scorer.backend.name in PROBABILITY_COLUMNS else None
        self._head, self._has_model = scorer.head, not scorer.reads_a_column
        self._top_logprobs = top_logprobs or self._column == "top_probs"

    async def complete(self, chat: Chat, on_chunk: OnChunk | None) -> tuple[Json, list[Row]]:
        """The scored completion, and each choice's row. `on_chunk` gets all of the text as it arrives, or none."""
        was_streamed = False

        async def relay(chunk: Json) -> None:
            nonlocal was_streamed
            assert on_chunk is not None
            was_streamed = True
            await on_chunk({**chunk, "choices": [_with_asked_logprobs(choice, chat) for choice in chunk["choices"]]})

        # Only the first line of a short answer is scored, so no more of it may reach the client.
        added, streams = self._added_fields(chat), on_chunk is not None and not wants_one_line(chat)
        # A request that would have worked must not fail for what the gateway has added to it.
        required = clients_fields(chat) - {"stream"}
        completion = await self._upstream.chat(chat, added, required, relay if streams else None)
        chat.is_light = chat.is_light and _is_light(completion)
        found = await threads.run(partial(self._read, chat, chat.body | added, completion), is_light=chat.is_light)
        # One at a time, or a request with many choices would take every scoring thread.
        rows = [await self._scored(chat, row) for row, _ in found]

        def shown(index: int, choice: Json) -> Json:
            choice = {**choice, "logprobs": None} if was_streamed else _with_asked_logprobs(choice, chat)
            return {"index": index, **choice, **score_fields(rows[index], found[index][1])}

        choices = starmap(shown, enumerate(completion["choices"]))
        return {**completion, "choices": await threads.run(lambda: list(choices), is_light=chat.is_light)}, rows

    def _added_fields(self, chat: Chat) -> Json:
        added: Json = {}
        if chat.prompt is not None and chat.request.temperature is None:
            added["temperature"] = 0
        if chat.prompt is not None and wants_one_line(chat) and not has_limit(chat):
            added["max_tokens"] = chat.prompt.max_new_tokens
        if chat.problem is None and (self._column or self._top_logprobs):
            # llama.cpp lists no token unless at least one alternative is requested.
            listed = max(TOP_COUNT if self._top_logprobs else 1, chat.request.top_logprobs or 0)
            added |= {"logprobs": True, "top_logprobs": listed}
        return added

    def _read(self, chat: Chat, body: Json, completion: Json) -> list[tuple[Row, int]]:
        """Each choice's row, and where its `prediction` starts in the content. A short answer is cut to that."""
        one_line, found = wants_one_line(chat), []
        replies = read_replies(body, completion, first_line_only=one_line, top_logprobs=self._top_logprobs)
        for choice, reply in zip(completion["choices"], replies, strict=True):
            if is_cut := one_line and not reply.completion.non_answers:
                cut_to_answer(choice, reply.answer)
            found.append((self._row(chat, reply), 0 if is_cut else reply.answer.start))
        return found

    def _row(self, chat: Chat, reply: ServerReply) -> Row:
        row = with_flags({**chat.row, **reply.answer.columns(offsets=True), **reply.top_columns}, *chat.flags)
        if self._has_model:
            row.pop("likelihood", None)  # The head's own model gives the one that it was trained on.
        if chat.problem is None and self._column and row.get(self._column) is None:
            # A refusal or small talk is known by its text alone.
            flags = self._head.task.flags(row, row["prediction"])
            return with_flags(row, *(f for f in flags if outcome_of({"flags": [f]}) != "unjudged"), "no_logprobs")
        return row

    async def _scored(self, chat: Chat, row: Row) -> Row:
        flags = row["flags"]
        if {"tool_call", "filtered", "refused", "no_logprobs"}.intersection(flags):
            return row
        if chat.problem is not None:
            return with_flags(row, UNSCORED)
        try:
            (scored,) = await self._scoring.score(Table([row], "the reply"), is_light=chat.is_light)
        except Exception as error:
            if not isinstance(error, InputError | QueueFull):  # E.g. a reply too long for the head's model to read.
                logger.exception("The head failed on a reply.")
            return with_flags(row, UNSCORED)
        # A head's own model says only whether it has read all of the context itself.
        return with_flags(without_verdict(scored, self._head), *{CONTEXT_CUT}.intersection(flags))


def clients_fields(chat: Chat) -> set[str]:
    """The fields that the client itself has set."""
    return {name for name, value in chat.request if value is not None and value is not False} - chat.added


def has_limit(chat: Chat) -> bool:
    return bool(chat.request.max_tokens or chat.request.max_completion_tokens)


def wants_one_line(chat: Chat) -> bool:
    return chat.prompt is not None and chat.prompt.stop_at_newline


def cut_to_answer(choice: Json, answer: FinalAnswer) -> None:
    """Leave only the answer in a choice, and only its tokens."""
    choice["message"]["content"] = answer.text
    choice["finish_reason"] = "length" if "truncated" in answer.flags else "stop"
    match choice.get("logprobs"):
        case {"content": list(tokens)}:
            choice["logprobs"]["content"] = tokens[answer.tokens]


def _is_light(completion: Json) -> bool:
    match completion["choices"]:
        case [{"message": {"content": str(text)}, "logprobs": {"content": list(tokens)}}]:
            return len(text) <= _LIGHT_CHARACTERS and len(tokens) <= _LIGHT_TOKENS
        case [{"message": {"content": str(text)}}]:
            return len(text) <= _LIGHT_CHARACTERS
    return False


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
