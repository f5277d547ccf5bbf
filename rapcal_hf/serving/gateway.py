"""What becomes of a judged reply: it is given, marked `abstain`, or replaced by a larger model's."""

from collections.abc import Iterator
from contextlib import contextmanager

from rapcal_hf.data import Row
from rapcal_hf.data.completions import Completion
from rapcal_hf.errors import InputError
from rapcal_hf.serving.chat_request import Chat, Json
from rapcal_hf.serving.chunks import Relay
from rapcal_hf.serving.drafts import UNSCORED, Author, Draft, for_client, with_flags
from rapcal_hf.serving.limits import Limits
from rapcal_hf.serving.recorder import Recorder
from rapcal_hf.serving.refusals import QueueFull, Refused
from rapcal_hf.serving.upstream import Upstream

_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


class Gateway:
    """Serves chat requests. It keeps nothing from one to the next but counts.

    Args:
        author: Writes and judges the first reply.
        larger: Gets the requests whose reply is doubtful.
        min_confidence: A reply below it, or with no confidence, is doubtful.
        limits: How many replies may be asked for at once.
        recorder: Is told of every first reply.
    """

    def __init__(
        self, author: Author, larger: Upstream | None, min_confidence: float | None, limits: Limits, recorder: Recorder
    ) -> None:
        self.author, self._larger, self._min_confidence = author, larger, min_confidence
        self._limits, self._recorder = limits, recorder
        self.open_replies = 0

    async def complete(self, chat: Chat, relay: Relay | None) -> Json:
        """The completion. Text that may still be replaced is never relayed."""
        with self._admitted(chat.n):
            draft = await self.author.write(chat, relay if self._larger is None else None)
            completion, rows = draft
            model = completion.get("model")
            try:
                if self._min_confidence is not None:
                    await self._decide(chat, draft, self._min_confidence)
            finally:  # A log without the doubtful replies whose clients gave up would flatter the head.
                self._recorder.record(_logged(chat, row, model, index, len(rows)) for index, row in enumerate(rows))
        return {**completion, "id": chat.id}

    @contextmanager
    def _admitted(self, count: int) -> Iterator[None]:
        if count > self._limits.max_rows:
            reason = f"`n` is {count:,}, over the limit of {self._limits.max_rows:,}."
            raise Refused(400, reason, "invalid_value", param="n")
        if self.open_replies + count > self._limits.max_queue_rows:
            raise QueueFull(
                f"The queue is full: {self.open_replies:,} replies are under way, and the limit is "
                f"{self._limits.max_queue_rows:,}. Try again shortly."
            )
        self.open_replies += count
        try:
            yield
        finally:
            self.open_replies -= count

    async def _decide(self, chat: Chat, draft: Draft, min_confidence: float) -> None:
        choices, rows = draft.completion["choices"], draft.rows
        for choice, row in zip(choices, rows, strict=True):
            confidence = row.get("confidence")
            is_doubtful = "tool_call" not in row["flags"] if confidence is None else confidence < min_confidence
            for marked in (choice, row):
                marked |= {"abstain": is_doubtful, **({"escalated": False} if self._larger else {})}
        # What one server's filter has stopped is not taken to another.
        due = [index for index, row in enumerate(rows) if row["abstain"] and not _was_stopped(row)]
        if self._larger is not None and due:
            await self._escalate(self._larger, chat, draft, due)

    async def _escalate(self, larger: Upstream, chat: Chat, draft: Draft, due: list[int]) -> None:
        completion, rows = draft
        choices = completion["choices"]
        try:
            theirs = await larger.complete({**chat.body, **({"n": len(due)} if "n" in chat.body else {})})
            replies = [_reply_in(choice) for choice in theirs["choices"]]
        except Refused:
            theirs, replies = {"choices": []}, []
        for index, choice, reply in zip(due, theirs["choices"], replies, strict=False):
            if reply is not None:
                # The head knows the first model's mistakes, and says nothing of this one's.
                unjudged = {"confidence": None, "spans": [], "flags": [UNSCORED, *reply.instead]}
                outcome = {"abstain": False, "escalated": True}
                first = {"index": choices[index]["index"], "first_confidence": choices[index]["confidence"]}
                choices[index] = {**choice, **unjudged, **outcome, **first}
                rows[index] |= {**outcome, "escalated_prediction": reply.content}
        for index in (index for index in due if not rows[index]["escalated"]):
            rows[index] = with_flags(rows[index], "escalation_failed")
            choices[index]["flags"] = for_client(rows[index])["flags"]
        if isinstance(theirs.get("usage"), dict):
            completion["usage"] = _added(completion.get("usage"), theirs["usage"])
        if all(row["escalated"] for row in rows):
            completion["model"] = theirs.get("model") or larger.model


def _was_stopped(row: Row) -> bool:
    return row.get("confidence") is None and not {"filtered", "refused"}.isdisjoint(row["flags"])


def _reply_in(choice: Json) -> Completion | None:
    """None for a choice that would leave the client with less than it had."""
    try:
        reply = Completion.parse({**choice, "logprobs": None})
    except InputError:
        return None
    return reply if reply.content.strip() or "tool_call" in reply.instead else None


def _added(first: object, second: Json) -> Json:
    """Both models' tokens were spent on the request."""
    parts = [first, second] if isinstance(first, dict) else [second]
    return {name: sum(part[name] for part in parts if type(part.get(name)) is int) for name in _TOKEN_COUNTS}


def _logged(chat: Chat, row: Row, model: object, index: int, count: int) -> Row:
    """The replies to one request share a `group`, so that no split parts them."""
    names = {"id": f"{chat.id}-{index}" if index else chat.id, **({"group": chat.id} if count > 1 else {})}
    return {**names, "model": str(model or ""), **row}
