"""A first model's reply with what the head makes of it, wherever it was written."""

from typing import NamedTuple, Protocol

from rapcal_hf.data import Row
from rapcal_hf.data.splits import SEEN
from rapcal_hf.serving.chat_request import Chat, Json
from rapcal_hf.serving.chunks import Relay

# The flag of a reply that the head has not judged, for a cause that no other flag names.
UNSCORED = "unscored"
_SHOWN_COLUMNS = ("choices", "choice_probs", "final_answer", "likelihood", "scored_by")


class Draft(NamedTuple):
    """A completion whose choices have their `judgment`, and the scored row of each choice."""

    completion: Json
    rows: list[Row]


class Author(Protocol):
    """What writes first: the head's own model, or an upstream."""

    async def models(self) -> Json:
        """The reply to `GET /v1/models`."""

    async def write(self, chat: Chat, relay: Relay | None) -> Draft:
        """Write and judge the replies. The `relay` gets either all of their text as it comes, or none of it."""


def judgment(row: Row, start: int = 0) -> Json:
    """What a choice gains from its row, whose `prediction` begins at `start` in the choice's content.

    >>> judgment({"prediction": "Lima", "confidence": 0.9, "flags": []}, start=1)["spans"]
    [{'start': 1, 'end': 5, 'confidence': 0.9, 'text': 'Lima'}]
    """
    text, confidence = row.get("prediction") or "", row.get("confidence")
    whole = [] if confidence is None else [{"start": 0, "end": len(text), "confidence": confidence}]
    spans = [
        {**span, "start": start + span["start"], "end": start + span["end"], "text": text[span["start"] : span["end"]]}
        for span in row.get("spans") or whole
    ]
    own = {name: row[name] for name in _SHOWN_COLUMNS if row.get(name) is not None}
    return {"confidence": confidence, "spans": spans, "flags": for_client(row)["flags"], **own}


def for_client(row: Row) -> Row:
    """The row without what only the log may tell: whether the head's training rows hold its question."""
    return {**row, "flags": [flag for flag in row["flags"] if flag != SEEN]} if row.get("flags") else row


def with_flags(row: Row, *flags: str) -> Row:
    return {**row, "flags": list(dict.fromkeys([*row.get("flags", ()), *flags]))}


def model_list(name: str) -> Json:
    return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "rapcal"}]}
