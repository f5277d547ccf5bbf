"""A labelled sample: which of its rows are marked, and which head scored them."""

import logging
import os
from collections import defaultdict
from itertools import cycle

from rapcal_hf.data import Row, Table
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.splits import SEEN, what_is_asked
from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)

Head = str | os.PathLike[str]
# A sample with more blank rows than this was not marked to its end.
_SKIPPED_SHARE = 0.1


def marked_rows(table: Table) -> Table:
    """Return the rows that have a `correct`. In a sample that is marked to its end, a repeat shares its twin's mark.

    Nobody should have to mark one answer fifty times, and without its repeats it would lose its weight. But a few
    marks in a large table are a sample by themselves, which sharing would tilt toward the much-asked questions.
    """
    blank = {index for index, row in enumerate(table) if row.get("correct") is None}
    if not blank:
        return table
    marks: dict[tuple[str, str] | None, set[bool]] = defaultdict(set)
    for row in table:
        if row.get("correct") is not None and (key := _question_and_answer(row)):
            marks[key].add(row["correct"])
    twins = {index: min(found) for index in blank if len(found := marks[_question_and_answer(table[index])]) == 1}
    if twins and len(blank) - len(twins) <= _SKIPPED_SHARE * len(table):
        logger.info("Gave %s blank rows the mark of the same answer to the same question.", f"{len(twins):,}")
        table = table.with_rows({**row, "correct": twins[i]} if i in twins else row for i, row in enumerate(table))
        blank -= twins.keys()
    elif twins:
        logger.warning(
            "%s blank rows repeat a marked answer, and are left out because many others are blank too. If repeats "
            "were skipped in marking, the rest is no fair sample: mark the other rows, and the repeats will count.",
            f"{len(twins):,}",
        )
    return table.select(index for index in range(len(table)) if index not in blank)


def _question_and_answer(row: Row) -> tuple[str, str] | None:
    question = what_is_asked(row)
    return (question, row["prediction"]) if question and row.get("prediction") is not None else None


def same_rows(rows: Table, among: Table) -> list[int | None]:
    """For each row, the place of the same request in another table: by `id`, or else by what it asks.

    The askings of a repeated question are matched in their order.
    """
    by_id, by_question = defaultdict(list), defaultdict(list)
    for index, row in enumerate(among):
        by_id[_id_of(row)].append(index)
        by_question[what_is_asked(row)].append(index)
    askings = {question: cycle(places) for question, places in by_question.items() if question}

    def place_of(row: Row) -> int | None:
        question, named = what_is_asked(row), by_id.get(_id_of(row), []) if _id_of(row) else []
        # Two tables may each number their rows from 1, in different orders.
        if len(named) == 1 and (not question or what_is_asked(among[named[0]]) in ("", question)):
            return named[0]
        return next(askings[question]) if question in askings else None

    return list(map(place_of, rows))


def _id_of(row: Row) -> str:
    return "" if row.get("id") is None else str(row["id"])


def scoring_head(table: Table, model: Head | None = None) -> str | None:
    """Return the one head that the rows name in `scored_by`. Refuse rows of several, or of another than `model`."""
    first: dict[str | None, int] = {}
    for index, row in enumerate(table):
        if row.get("confidence") is not None:
            first.setdefault(named_head(row), index)
    if len(first) > 1:
        one, other = (f"{table.where(i)} by {name or 'one that is not named'}" for name, i in list(first.items())[:2])
        raise InputError(
            f"These confidences were given by different heads (`scored_by`): {one}, and {other}. A figure or a "
            "threshold is of one head. Run `rapcal score` on all the rows with the head that you will use. If the "
            "column is your own, rename it."
        )
    found = next(iter(first), None)
    if model is not None:
        from rapcal_hf.heads.fingerprint import read_fingerprint  # The Hub's client is slow to import.

        wanted, remedy = read_fingerprint(model), f"Run `rapcal score --model {model}` on the rows first"
        if found is None:
            raise InputError(f"{table.source} does not say which head gave its confidences (`scored_by`). {remedy}.")
        if found != wanted:
            raise InputError(
                f"{table.source} was scored by the head {found}, and {model} is {wanted}. {remedy}; marks are kept."
            )
    return found


def named_head(row: Row) -> str | None:
    return str(row.get("scored_by") or "").strip() or None


def seen_in_training(table: Table) -> int:
    return sum(has_flag(row, SEEN) for row in table)
