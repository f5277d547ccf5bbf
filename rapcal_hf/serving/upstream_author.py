"""Replies that an upstream writes, and that the head judges by their log-probabilities or by reading them."""

import asyncio
import logging
from dataclasses import replace

from rapcal_hf.data import Row, Table
from rapcal_hf.data.completions import TOP_COUNT, Completion
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.batching import Batcher
from rapcal_hf.serving.chat_request import Chat, Json
from rapcal_hf.serving.chunks import Relay
from rapcal_hf.serving.drafts import UNSCORED, Draft, judgment, model_list, with_flags
from rapcal_hf.serving.refusals import QueueFull, Refused
from rapcal_hf.serving.upstream import Upstream

logger = logging.getLogger(__name__)


class UpstreamAuthor:
    """An `Author`. A reply that cannot be judged is still given, with no confidence and a flag that says why.

    Args:
        upstream: Writes.
        scorer: Says what must be asked for. Only the batcher runs it.
        batcher: Scores rows.
        top_logprobs: Whether to record `top_probs` even for a head that does not read them.
    """

    def __init__(self, upstream: Upstream, scorer: HeadScorer, batcher: Batcher, top_logprobs: bool) -> None:
        self._upstream, self._batcher = upstream, batcher
        self._column = scorer.backend.name if scorer.reads_a_column else None
        self._records_rivals = top_logprobs or self._column == "top_probs"

    async def models(self) -> Json:
        return model_list(self._upstream.model) if self._upstream.model else await self._upstream.models()

    async def write(self, chat: Chat, relay: Relay | None) -> Draft:
        # Only a phrase's first line is judged, so no more of it may reach the client.
        first_line_only = chat.prompt is not None and chat.prompt.stop_at_newline
        was_relayed = False

        async def relay_as_asked(chunk: Json) -> None:
            nonlocal was_relayed
            assert relay is not None
            was_relayed = True
            await relay({**chunk, "choices": [_with_asked_logprobs(choice, chat) for choice in chunk["choices"]]})

        if first_line_only:
            completion = await self._phrase(chat)
        else:
            completion = await self._complete(chat, self._body(chat), relay and relay_as_asked)
        choices = completion["choices"]
        found = [self._read(chat, choice, first_line_only) for choice in choices]
        rows = await asyncio.gather(*(self._scored(chat, row) for row, _ in found))
        for index, (choice, row, (_, start)) in enumerate(zip(choices, rows, found, strict=True)):
            shown = {**choice, "logprobs": None} if was_relayed else _with_asked_logprobs(choice, chat)
            choices[index] = {"index": index, **shown, **judgment(row, start)}
        return Draft(completion, rows)

    def _body(self, chat: Chat) -> Json:
        body = dict(chat.body)
        if chat.prompt is not None and chat.request.temperature is None:
            body["temperature"] = 0
        if chat.problem is None and (self._column or self._records_rivals):
            # llama.cpp lists no token unless one alternative at least is asked for.
            listed = max(TOP_COUNT if self._records_rivals else 1, chat.request.top_logprobs or 0)
            body |= {"logprobs": True, "top_logprobs": listed}
        return body

    async def _complete(self, chat: Chat, body: Json, relay: Relay | None = None) -> Json:
        """A request that would have worked must not fail for what the gateway has added to it."""
        try:
            return await self._upstream.complete(body, relay)
        except Refused as refusal:
            is_our_fault = body.get("logprobs") and not chat.request.logprobs and "logprobs" in str(refusal).lower()
            if not (is_our_fault and refusal.status in (400, 422)):
                raise
        if relay is not None and body.get("tools"):  # llama.cpp gives them with tools, but not in a stream.
            return await self._complete(chat, body)
        plain = {name: value for name, value in body.items() if name not in ("logprobs", "top_logprobs")}
        return await self._upstream.complete(plain, relay)

    async def _phrase(self, chat: Chat) -> Json:
        """Ask within the prompt's limit unless the client has set one, and with more room if the model thinks."""
        assert chat.prompt is not None
        body, limit = self._body(chat), chat.prompt.max_new_tokens
        if chat.request.max_tokens or chat.request.max_completion_tokens:
            return await self._complete(chat, body)
        completion = await self._complete(chat, {**body, "max_tokens": limit})
        if not any(reply.cut_off and reply.thought for reply in map(self._parsed, completion["choices"])):
            return completion
        return await self._complete(chat, {**body, "max_tokens": limit + chat.prompt.max_thinking_tokens})

    def _parsed(self, choice: Json) -> Completion:
        try:
            return Completion.parse(choice)
        except InputError:
            if choice.get("logprobs") is None:
                raise self._upstream.not_a_completion() from None
            return self._parsed({**choice, "logprobs": None})

    def _read(self, chat: Chat, choice: Json, first_line_only: bool) -> tuple[Row, int]:
        """The choice's row, and where its `prediction` starts in the content. A phrase is cut to that."""
        reply = self._parsed(choice)
        try:
            answer = reply.final_answer(first_line_only)
            rivals = reply.top_columns(answer) if self._records_rivals else {}
        except InputError:  # The log-probabilities are not those of this text.
            answer, rivals = replace(reply, tokens=[]).final_answer(first_line_only), {}
        row = with_flags({**chat.row, **answer.columns(offsets=True), **rivals}, *chat.flags)
        if self._column is None:
            row.pop("likelihood", None)  # The head's own model gives the one that it learned from.
        if not first_line_only or reply.instead:
            return row, answer.start
        choice["message"]["content"] = answer.text
        choice["finish_reason"] = "length" if "truncated" in answer.flags else "stop"
        if reply.tokens and "content" in choice["logprobs"]:
            choice["logprobs"]["content"] = choice["logprobs"]["content"][answer.tokens]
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
        except (InputError, QueueFull):  # Such as a reply that is too long for the head's model to read.
            return with_flags(row, UNSCORED)
        except Exception:
            logger.exception("The head failed on a reply.")
            return with_flags(row, UNSCORED)
        return scored


def _with_asked_logprobs(choice: Json, chat: Chat) -> Json:
    """The choice without the log-probabilities that only the head asked for."""
    if not chat.request.logprobs:
        return {**choice, "logprobs": None}
    match choice.get("logprobs"):
        case {"content": list(tokens)} if all(isinstance(token, dict) for token in tokens):
            count = chat.request.top_logprobs or 0
            tokens = [{**token, "top_logprobs": list(token.get("top_logprobs") or ())[:count]} for token in tokens]
            return {**choice, "logprobs": {**choice["logprobs"], "content": tokens}}
    return choice
