"""Recording in a head the rows that it was measured on, and their metrics."""

import logging
from collections.abc import Sequence

from rapcal_hf.data import Row, Table
from rapcal_hf.data.splits import CHOSEN_AMONG, as_held_out
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.records import held_out_metrics

logger = logging.getLogger(__name__)


def forget(head: CalibrationHead) -> None:
    head.config.training = {k: value for k, value in head.config.training.items() if not k.startswith("held_out")}
    head.record.held_out = []


def record_held_out(
    head: CalibrationHead, rows: Sequence[Row], n_bins: int = 10, before: Sequence[float] | None = None
) -> None:
    """Replace the head's held-out rows by these scored and labelled ones."""
    forget(head)
    head.config.training |= held_out_metrics(rows, n_bins, before)
    head.record.held_out = head.stamped(rows)


def as_chosen_among(rows: Sequence[Row], epochs: int) -> list[Row]:
    """Rows that chose the best epoch record the number of epochs, which a guarantee must correct for."""
    return [{**row, CHOSEN_AMONG: epochs} if epochs > 1 else row for row in rows]


def measure(head: CalibrationHead, scored: Table, epochs: int, n_bins: int) -> None:
    """Record those of a trainer's evaluation rows that have a label, and that the head has not learned from."""
    labelled = [row for row in scored if row.get("correct") is not None]
    unseen = [row for row in labelled if not head.record.has_seen(row)]
    if seen := len(labelled) - len(unseen):
        logger.warning("The head has learned from %d rows of %s, so its card leaves them out.", seen, scored.source)
    if unseen:
        head.record.umask |= scored.umask
        record_held_out(head, as_chosen_among(as_held_out(unseen, unseen), epochs), n_bins)
