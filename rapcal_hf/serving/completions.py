"""A chat completion with the head's scores, whichever backend generated it."""

import json

import pydantic_core

from rapcal_hf.core.flags import outcome_of
from rapcal_hf.core.passages import EMPTY_CONTEXT
from rapcal_hf.data import Row
from rapcal_hf.data.completions import Json
from rapcal_hf.data.splits import SEEN
from rapcal_hf.data.table import without_columns
from rapcal_hf.heads.head import CalibrationHead

# The flag of a reply that the head has not scored, for a cause that no other flag names.
UNSCORED = "unscored"
_SHOWN_COLUMNS = ("choices", "choice_probs", "final_answer", "likelihood", "scored_by", "best_of")


def encoded(value: object) -> bytes:
    """JSON for a response or the log."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:  # An upstream's token may be a lone surrogate.
        return json.dumps(value).encode()


def score_fields(row: Row, start: int = 0) -> Json:
    """The fields that a scored row adds to its choice. Its `prediction` begins at `start` in the choice's content.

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
    return {
        "confidence": confidence,
        "spans": spans,
        "flags": for_client(row)["flags"],
        "outcome": outcome_of(row),
        **own,
    }


def for_client(row: Row) -> Row:
    """The row without the flag that reveals whether the head was trained on its question. Only the log has that."""
    return {**row, "flags": [flag for flag in row["flags"] if flag != SEEN]} if row.get("flags") else row


def without_verdict(row: Row, head: CalibrationHead) -> Row:
    """A reply that had nothing to be checked against has no confidence. Its score of 0 would count as an error."""
    is_unjudged = head.has_only_readers and EMPTY_CONTEXT in row["flags"]
    return {**without_columns(row, ("spans",)), "confidence": None} if is_unjudged else row


def with_flags(row: Row, *flags: str) -> Row:
    return {**row, "flags": list(dict.fromkeys([*row.get("flags", ()), *flags]))}
