"""Serving a chat request: its scored reply is returned, marked `abstain`, or replaced by a larger model's."""

import asyncio
from functools import partial

from rapcal_hf.backends.client import OnChunk
from rapcal_hf.backends.completer import total_usage
from rapcal_hf.backends.replies import ServerReply, read_replies
from rapcal_hf.backends.window import CONTEXT_CUT
from rapcal_hf.core.flags import outcome_of
from rapcal_hf.data import Row
from rapcal_hf.data.completions import Json
from rapcal_hf.errors import InputError
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.scoring.best_of import BestOf
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving import threads
from rapcal_hf.serving.best_of import best_completion, request_for
from rapcal_hf.serving.chat_request import Chat
from rapcal_hf.serving.completions import UNSCORED, for_client, score_fields, with_flags
from rapcal_hf.serving.errors import HttpError, NoModel, QueueFull
from rapcal_hf.serving.local import LocalChatBackend
from rapcal_hf.serving.recorder import Recorder
from rapcal_hf.serving.scoring import Scoring
from rapcal_hf.serving.settings import ServerSettings
from rapcal_hf.serving.upstream import (
    Upstream,
    UpstreamChatBackend,
    clients_fields,
    cut_to_answer,
    has_limit,
    wants_one_line,
)

# The other flags of a reply are about its probabilities.
_OF_THE_TEXT = ("tool_call", "truncated", CONTEXT_CUT)


class Gateway:
    """Serves chat requests. It keeps no state between them except counters.

    Attributes:
        clients: Those of the upstream and of the larger model. They must be open while it serves.
        can_reply: Whether it has an upstream, or the head has a model.
    """

    def __init__(self, scorer: HeadScorer, scoring: Scoring, recorder: Recorder, settings: ServerSettings) -> None:
        if settings.upstream and scorer.backend.name == "raw_confidence":
            raise InputError(
                "This head reads `raw_confidence`, and an upstream gives `token_probs`. Fit one on those."
            )
        self._settings, self._recorder, self._task, self._open_replies = settings, recorder, scorer.task, 0
        recorder.metrics.open_replies.set_function(lambda: self._open_replies)
        self._upstream = Upstream(settings.upstream, "upstream", recorder.metrics) if settings.upstream else None
        self._larger = Upstream(settings.escalation, "escalation", recorder.metrics) if settings.escalation else None
        self.clients = [server.client for server in (self._upstream, self._larger) if server]
        self.can_reply = self._upstream is not None or not scorer.reads_a_column
        self._backend = (
            UpstreamChatBackend(self._upstream, scorer, scoring, settings.top_logprobs)
            if self._upstream
            else LocalChatBackend(scorer, scoring)
        )

    async def models(self) -> Json:
        if not self.can_reply:
            raise NoModel
        if self._upstream and not self._backend.model:
            return await self._upstream.models()
        model = {"id": self._backend.model, "object": "model", "created": 0, "owned_by": "rapcal"}
        return {"object": "list", "data": [model]}

    async def complete(self, chat: Chat, on_chunk: OnChunk | None = None) -> Json:
        """The completion. Text that may still be replaced is never streamed."""
        if not self.can_reply:
            raise NoModel
        best_of = BestOf.of(chat.request.best_of or 1, self._settings.min_confidence, self._settings.scored_by)
        if best_of.n > 1 and chat.n > 1:
            raise HttpError(400, "`best_of` gives one choice, so `n` must be 1.", "invalid_value", "n")
        self._check_room(count := chat.n * best_of.n, "best_of" if best_of.n > 1 else "n")
        self._open_replies += count
        try:
            first = (request_for(chat, 0), None) if best_of.n > 1 else (chat, None if self._larger else on_chunk)
            completion, rows = scored = await self._backend.complete(*first)
            model = completion.get("model")
            try:
                if best_of.n > 1:
                    completion, rows = await best_completion(chat, scored, best_of, self._task, self._backend.complete)
                if self._settings.min_confidence is not None:
                    await self._apply_threshold(chat, completion, rows, self._settings.min_confidence)
            finally:  # A log without the low-confidence replies whose clients disconnected would be biased.
                logged = [_logged(chat, row, model, index, len(rows)) for index, row in enumerate(rows)]
                await asyncio.shield(threads.run(partial(self._recorder.record, logged), is_light=chat.is_light))
        finally:
            self._open_replies -= count
        return {**completion, "id": chat.id}

    def _check_room(self, count: int, field: str) -> None:
        if count > self._settings.max_rows:
            reason = f"`{field}` is {count:,}, over the limit of {self._settings.max_rows:,}."
            raise HttpError(400, reason, "invalid_value", field)
        if self._open_replies + count > self._settings.max_queue_rows:
            raise QueueFull(
                f"The queue is full: {self._open_replies:,} replies are in progress, and the limit is "
                f"{self._settings.max_queue_rows:,}. Try again shortly."
            )

    async def _apply_threshold(self, chat: Chat, completion: Json, rows: list[Row], threshold: float) -> None:
        for choice, row in zip(completion["choices"], rows, strict=True):
            abstain = _is_withheld(row, threshold)
            for marked in (choice, row):
                marked |= {"abstain": abstain, **({"escalated": False} if self._larger else {})}
        # A request that one server has filtered or refused is not escalated to another.
        due = [index for index, row in enumerate(rows) if row["abstain"] and not has_no_answer(row)]
        if self._larger and due:
            await _escalate(self._larger, chat, completion, rows, due)


def _is_withheld(row: Row, threshold: float) -> bool:
    """Small talk and a tool call claim nothing. A refusal and an unjudged reply are no answer to rely on."""
    if (outcome := outcome_of(row)) == "answer":
        return row["confidence"] < threshold
    return outcome != "small_talk" and "tool_call" not in row["flags"]


async def _escalate(larger: Upstream, chat: Chat, completion: Json, rows: list[Row], due: list[int]) -> None:
    """Replace the choices at `due`, in place, with the larger model's."""
    choices = completion["choices"]
    # The client chose its other settings for the first model.
    required = clients_fields(chat) & {"response_format"}
    try:
        theirs = await larger.chat(chat, {"n": len(due)} if "n" in chat.body else {}, required)
    except HttpError:
        theirs = {"choices": []}
    replies = await threads.run(partial(read_replies, chat.body, theirs, first_line_only=False, top_logprobs=False))
    for index, choice, reply in zip(due, theirs["choices"], replies, strict=False):
        if _is_usable(reply, chat):
            if wants_one_line(chat) and not reply.completion.non_answers:
                cut_to_answer(choice, reply.answer)
            # The head is calibrated for the first model only.
            unscored = score_fields({"flags": [UNSCORED, *(f for f in reply.answer.flags if f in _OF_THE_TEXT)]})
            action = {"abstain": False, "escalated": True}
            first = {"index": choices[index]["index"], "first_confidence": choices[index]["confidence"]}
            choices[index] = {**choice, **unscored, **action, **first}
            rows[index] |= {**action, "escalated_prediction": reply.answer.text}
    for index in (index for index in due if not rows[index]["escalated"]):
        rows[index] = with_flags(rows[index], "escalation_failed")
        choices[index]["flags"] = for_client(rows[index])["flags"]
    completion |= total_usage(completion, theirs)
    if all(row["escalated"] for row in rows):
        completion["model"] = theirs.get("model") or larger.endpoint.model


def _is_usable(reply: ServerReply, chat: Chat) -> bool:
    """Whether the larger model has answered or called a tool. An unfinished thought is worse than the first reply."""
    found = reply.completion
    if found.non_answers:
        return found.non_answers == ["tool_call"]
    may_be_a_thought = found.cut_off and not found.has_reasoning and (found.has_preamble or not has_limit(chat))
    return bool(reply.answer.text) and not may_be_a_thought


def _logged(chat: Chat, row: Row, model: object, index: int, count: int) -> Row:
    """The replies to one request share a `group`, so that no split separates them."""
    names = {"id": f"{chat.id}-{index}" if index else chat.id, **({"group": chat.id} if count > 1 else {})}
    return {**names, "model": str(model or ""), **row}
