"""The columns in which a row holds its score."""

from rapcal_hf.core.rows import Row
from rapcal_hf.data.splits import SEEN, TRAINING_ROW
from rapcal_hf.data.table import with_head, without_columns


def with_confidence(
    row: Row, confidence: float, scored_by: str | None = None, task: str | None = None, *, seen: bool = False
) -> Row:
    """The row with a new confidence. Whatever described the old one, or the head that gave it, is dropped."""
    flags = [flag for flag in row.get("flags") or () if flag not in (SEEN, TRAINING_ROW)]
    if seen:
        flags.append(SEEN)
    scored = {**without_columns(row, ("abstain", "scored_by")), "flags": flags, "confidence": confidence}
    return with_head(scored, scored_by, task) if scored_by else scored


def with_abstention(row: Row, min_confidence: float | None) -> Row:
    """The row with `abstain`, if there is a threshold and a confidence to hold against it."""
    if min_confidence is None or row.get("confidence") is None:
        return row
    return {**row, "abstain": row["confidence"] < min_confidence}
