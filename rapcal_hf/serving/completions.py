"""A chat completion with the head's scores, whichever backend generated it."""

from typing import NamedTuple

from rapcal_hf.data import Row
from rapcal_hf.data.completions import Json
from rapcal_hf.data.splits import SEEN

# The flag of a reply that the head has not scored, for a cause that no other flag names.
UNSCORED = "unscored"
_SHOWN_COLUMNS = ("choices", "choice_probs", "final_answer", "likelihood", "scored_by")


class ScoredCompletion(NamedTuple):
    """A completion whose choices have their `score_fields`, and the scored row of each choice."""

    completion: Json
    rows: list[Row]


def score_fields(row: Row, start: int = 0) -> Json:
    """What a choice gains from its row, whose `prediction` begins at `start` in the choice's content.

    >>> score_fields({"prediction": "Lima", "confidence": 0.9, "flags": []}, start=1)["spans"]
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
