"""Taking rows through one teacher, so that no opinion is paid for twice and failures are counted."""

import logging
from collections import Counter
from contextlib import closing
from typing import NoReturn

from scipy.stats import binom
from tqdm.auto import tqdm

from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.data import Table
from rapcal_hf.data.journal import ALONE, Processes
from rapcal_hf.teachers.journal import OpinionJournal, key_of
from rapcal_hf.teachers.outcomes import ERROR
from rapcal_hf.teachers.teacher import Opinion, Teacher, TeacherError

logger = logging.getLogger(__name__)
# A run stops early once a teacher that keeps to its share of failures would have had this chance of so many.
_LEAST_CHANCE = 1e-6


def opinions_of(
    teacher: Teacher, rows: Table, journal: OpinionJournal, max_failures: float, processes: Processes = ALONE
) -> tuple[dict[int, Opinion], str | None]:
    """Ask about each row that the journal has no opinion of. The rows come in an order that is as good as random.

    Returns the opinions by position, without the rows that it failed on, and in words the first such failure.

    Raises:
        TeacherError: If it fails on more than the share `max_failures` of the rows, or plainly is going to.
    """
    keys = [key_of(teacher.asked(row)) for row in rows]
    first_of = {key: index for index, key in reversed(list(enumerate(keys)))}
    own = sorted(first_of.values())
    if journal.folder is not None:
        own = own[processes.process_index :: processes.num_processes]
    due = [index for index in own if not journal.has_opinion(keys[index])]
    if len(due) < len(own) and journal.folder is not None:
        logger.info(
            "%s of these opinions of `%s` are in %s.", f"{len(own) - len(due):,}", teacher.name, journal.folder
        )
    # Rows that have failed before go last, and say nothing of how the others will fare.
    failed_before = {index for index in due if keys[index] in journal.outcomes}
    due.sort(key=failed_before.__contains__)
    tally, is_shown = Counter[bool](), not (teacher.is_free or processes.process_index)
    try:
        with (
            tqdm(total=len(due), desc=f"Asking {teacher.name}", unit="row", disable=not (is_shown and due)) as bar,
            closing(teacher.ask(rows.select(due))) as outcomes,
        ):
            for position, outcome in outcomes:
                index = due[position]
                journal.add(keys[index], outcome)
                bar.update()
                if index not in failed_before and not teacher.is_free:
                    tally[ERROR in outcome] += 1
                    if ERROR in outcome and binom.sf(tally[True] - 1, tally.total(), max_failures) < _LEAST_CHANCE:
                        counted = f"{tally[True]:,} of the first {tally.total():,} rows"
                        _stop(teacher, counted, f"{rows.where(index)}: {outcome[ERROR]}", max_failures, journal)
    except RequestError as error:
        raise TeacherError(f"The teacher `{teacher.name}` cannot be asked. {error}{_how_to_go_on(journal)}") from None
    processes.wait_for_everyone()
    if processes.num_processes > 1:
        journal.catch_up()
    found = [journal.outcomes[key] for key in keys]
    failed = sorted((index for index, outcome in enumerate(found) if ERROR in outcome), key=rows.numbers.__getitem__)
    first = f"{rows.where(failed[0])}: {found[failed[0]][ERROR]}" if failed else None
    if len(failed) > max_failures * len(rows) or len(failed) == len(rows):
        _stop(teacher, f"{len(failed):,} of {len(rows):,} rows", str(first), max_failures, journal)
    return {i: teacher.opinion(rows[i], outcome) for i, outcome in enumerate(found) if ERROR not in outcome}, first


def _stop(teacher: Teacher, counted: str, example: str, max_failures: float, journal: OpinionJournal) -> NoReturn:
    raise TeacherError(
        f"The teacher `{teacher.name}` failed on {counted}, and --teacher-max-failures allows {max_failures:.0%}. "
        f"{example}{_how_to_go_on(journal)}"
    )


def _how_to_go_on(journal: OpinionJournal) -> str:
    if journal.folder is None or not any(map(journal.has_opinion, journal.outcomes)):
        return ""
    return f" Its opinions so far are kept in {journal.folder}: repeat the command to ask for the rest."
