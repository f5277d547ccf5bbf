"""Choose rows for a person to label."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rapcal_hf._checks import check_count
from rapcal_hf.data import Data, ReadOptions, Row, Table, like_input, read_table, write_table
from rapcal_hf.data.output import check_output
from rapcal_hf.data.splits import question_key
from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)


def pick(
    data: Data,
    *,
    n: int = 64,
    seed: int = 0,
    exclude: Sequence[Data] = (),
    options: ReadOptions | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Any:
    """Draw `n` unlabelled rows at random, one a question, each with a blank `correct` after its `prediction`.

    The draw ignores the confidences, so the marked rows are a fair sample for `evaluate` and `threshold` as
    well as for `recalibrate`. They keep all their columns and the input's order, and come back in the kind
    of table that came in.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        n: How many rows to draw. If fewer questions are unlabelled, all are taken.
        seed: Seeds the draw.
        exclude: A list of tables, such as earlier picks, whose questions must not be drawn again.
        options: How to read `data`.
        out: A file to write the rows to.
        force: Whether `out` may be an input, or a file that holds labels.
    """
    check_count(n, "n")
    if not isinstance(exclude, list | tuple) or (exclude and isinstance(exclude[0], dict)):
        raise InputError("Expected `exclude` to be a list of tables. Put a single one in brackets.")
    check_output(out, inputs=[data, *exclude], force=force)
    if out is not None and not force:
        _protect_marks(out)
    table = read_table(data, options)
    unlabelled = table.select(index for index, row in enumerate(table) if row.get("correct") is None)
    if not unlabelled:
        raise InputError(
            f"Every row of {table.source} has a `correct` already, so there is nothing to label. "
            "Pass it to `rapcal recalibrate` or `rapcal threshold` as it is."
        )
    unlabelled.require("prediction", hint="There must be an answer to mark: run `rapcal answer` first.")
    excluded = {question_key(row) for earlier in exclude for row in read_table(earlier)}
    picked = _draw(unlabelled, n, seed, excluded)
    if not picked:
        raise InputError(f"Every unlabelled question of {table.source} is excluded. Answer more questions.")
    if len(unlabelled) < len(table):
        logger.info("Passed over %s rows that are labelled already.", f"{len(table) - len(unlabelled):,}")
    if len(picked) < n:
        logger.warning("Asked for %s rows, but only %s distinct questions are left to label.", n, len(picked))
    picked = picked.with_rows(map(_with_blank_label, picked))
    if out is not None:
        write_table(picked, out)
    return like_input(picked, data)


def _protect_marks(out: str | os.PathLike[str]) -> None:
    """Other results can be computed again, but a person's marks cannot."""
    path = Path(out).expanduser()
    if not path.exists() or not path.stat().st_size:
        return
    try:
        marked = any(row.get("correct") is not None for row in read_table(path))
    except InputError:
        marked = True  # Perhaps only by a mistyped mark.
    if marked:
        raise InputError(
            f"{out} exists and may hold someone's labels. Write to another file, or replace it with --force "
            "(in Python, force=True)."
        )


def _draw(table: Table, n: int, seed: int, excluded: set[str]) -> Table:
    """A hash does the shuffling, so the draw is the same on any machine, and a larger `n` extends it."""

    def lot(item: str | int) -> bytes:
        return hashlib.sha256(f"pick:{seed}:{item!a}".encode()).digest()

    rows_of: dict[str, list[int]] = {}
    for index, row in enumerate(table):
        rows_of.setdefault(question_key(row), []).append(index)
    questions = sorted(rows_of.keys() - excluded, key=lot)[:n]
    return table.select(sorted(min(rows_of[question], key=lot) for question in questions))


def _with_blank_label(row: Row) -> Row:
    columns = [column for column in row if column != "correct"]
    columns.insert(columns.index("prediction") + 1, "correct")
    return {column: row.get(column) for column in columns}
