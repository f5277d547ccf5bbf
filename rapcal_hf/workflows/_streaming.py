"""Taking a table through a model chunk by chunk: in flat memory, resumably, and over several processes."""

import logging
import os
from collections.abc import Callable
from typing import Any

from accelerate.utils import gather_object
from tqdm.auto import tqdm

from rapcal_hf.backends.local import Advance
from rapcal_hf.data import Data, ReadOptions, Row, Table, iter_tables, like_input, read_table
from rapcal_hf.data.output import Journal
from rapcal_hf.modeling.model import CHUNK_ROWS
from rapcal_hf.workflows._models import processes

logger = logging.getLogger(__name__)
Step = Callable[[Table, Advance], list[Row]]


def checked_input(
    data: Data, options: ReadOptions | None, check: Callable[[Table], None]
) -> tuple[Data, ReadOptions | None, int]:
    """Go through the rows once, so that a bad one stops the run before a model is loaded, and count them."""
    is_file = isinstance(data, str | os.PathLike) and os.path.isfile(data)
    if not is_file:
        data, options = read_table(data, options), None
    total = 0
    for chunk in iter_tables(data, options):
        check(chunk)
        total += len(chunk)
    return data, options, total


def stream(
    data: Data,
    options: ReadOptions | None,
    step: Step,
    *,
    total: int,
    title: str,
    out: str | os.PathLike[str] | None,
    key: str,
    like: Data,
) -> Any:
    """Write `step`'s rows to `out` and return None, or without `out` return them in the form of `like`.

    `key` covers all that shapes the output besides the rows. A rerun with the same one skips finished chunks.
    """
    state, journal = processes(), None if out is None else Journal(out, key)
    kept: list[tuple[int, Table]] = []
    index = -1
    with tqdm(total=total, desc=title, unit="row", disable=not state.is_main_process) as bar:
        for index, chunk in enumerate(iter_tables(data, options, rows=CHUNK_ROWS)):
            is_mine = index % state.num_processes == state.process_index
            if not is_mine:
                bar.update(len(chunk))
            elif journal is not None and journal.get(index, chunk) is not None:
                if index == 0:
                    logger.info("Going on from the rows in %s.", journal.folder)
                bar.update(len(chunk))
            elif journal is None:
                kept.append((index, chunk.with_rows(step(chunk, bar.update))))
            else:
                journal.put(index, chunk, step(chunk, bar.update))
    if journal is None:
        parts = gather_object(kept) if state.num_processes > 1 else kept
        return like_input(Table.concat(part for _, part in sorted(parts, key=lambda pair: pair[0])), like)
    state.wait_for_everyone()
    if state.is_main_process:
        journal.finish(index + 1)
    state.wait_for_everyone()
    return None


def with_confidence(row: Row, confidence: float, min_confidence: float | None) -> Row:
    """The row with a new confidence. An `abstain` that rested on the old one goes."""
    kept = {column: value for column, value in row.items() if column != "abstain"}
    decision = {} if min_confidence is None else {"abstain": confidence < min_confidence}
    return {**kept, "confidence": confidence, **decision}


def without_seen_flag(row: Row) -> Row:
    """`seen_in_training` speaks of the head that gave the row's last confidence, not of the next one."""
    return {**row, "flags": [flag for flag in row.get("flags") or () if flag != "seen_in_training"]}
