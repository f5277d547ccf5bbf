"""The teachers of one run: what they will cost, which rows they are asked about, and what they teach together."""

import logging
import math
from collections.abc import Container, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.checks import Floats
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import Row, Table
from rapcal_hf.data.journal import ALONE, Processes
from rapcal_hf.data.paths import canonical
from rapcal_hf.data.splits import question_key
from rapcal_hf.data.table import without_columns
from rapcal_hf.data.values import PARSERS
from rapcal_hf.errors import InputError
from rapcal_hf.heads.teaching import Teaching, Trust
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.task import TASK_SETTINGS
from rapcal_hf.teachers.asking import opinions_of
from rapcal_hf.teachers.config import TeacherConfig
from rapcal_hf.teachers.journal import OpinionJournal, key_of
from rapcal_hf.teachers.replies import judged_spans, with_support
from rapcal_hf.teachers.teacher import Opinion, Teacher, TeacherError
from rapcal_hf.teachers.trust import Trial, Votes, can_measure, combined
from rapcal_hf.training.examples import OPINIONS_FOLDER, WORK_FOLDER
from rapcal_hf.training.span_rows import by_span

logger = logging.getLogger(__name__)
# Trust is a handful of weights: more source rows would only add cost, and fewer would show nothing.
_MOST_SOURCE_ROWS, _LEAST_SOURCE_ROWS = 300, 20


class Lesson(NamedTuple):
    """Each reply with the confidences to learn, or None if no teacher judged it; and what the head records."""

    rows: Sequence[Row | None]
    teachers: list[Teaching]


class Panel:
    """Several teachers as one. `prepare` comes before any costly work, and `teach` once the student has replied.

    No teacher sees the columns whose canonical names are in `gold`.
    """

    def __init__(
        self,
        teachers: Sequence[Teacher],
        config: TeacherConfig,
        processes: Processes = ALONE,
        gold: Container[str] = (),
    ) -> None:
        self._teachers, self._config, self._processes, self._gold = teachers, config, processes, gold

    def check(self, rows: Table, task: Task, *, answered: bool) -> None:
        """Raise `InputError` if a teacher cannot judge the rows. It needs no student, so it may come much earlier."""
        for teacher in self._teachers:
            teacher.task = task
            teacher.check(self._without_gold(rows), answered=answered)

    def prepare(
        self, student: HeadScorer, rows: Table, source: Scorer | None, decoding: Decoding, *, answered: bool
    ) -> None:
        """Check that each teacher can judge the rows, and state its cost.

        Trust will be learned on the rows that `source` held out, if it is a head that has them: they are answered,
        labelled, and scored out of sample.
        """
        self.check(rows, student.task, answered=answered)
        self._task, self._has_source = student.task, source is not None
        labelled = _labelled_rows(source, student.task)
        # A column that only the source has may be its gold, under a name that is not known here.
        foreign = set(labelled.columns) - {*rows.columns, *PARSERS, *TASK_SETTINGS, "spans"}
        self._labelled = self._without_gold(labelled.with_rows(without_columns(row, foreign) for row in labelled))
        is_alike = isinstance(source, HeadScorer) and source.reader_digest() == student.reader_digest()
        # The user chose to send these rows to a teacher, and may not know that the source brings others.
        training = source.head.config.training if isinstance(source, HeadScorer) else {}
        may_leave = self._config.send_source_rows or (training.get("bundled") and not training.get("recalibrated_on"))
        # How many of the labelled rows each teacher is tried on.
        self._trials: dict[Teacher, int] = {}
        for teacher in self._teachers:
            teacher.prepare(student, decoding)
            can_try = is_alike or not teacher.is_the_student
            if teacher.is_remote and self._labelled and not may_leave:
                can_try = False
                logger.info(
                    "The source's labelled rows are not sent to `%s`, so it is taken as it is. To learn from them how "
                    "far to trust it, add --teacher-send-source-rows.",
                    teacher.name,
                )
            self._trials[teacher] = tried = self._trial_size(teacher, len(rows)) if can_try else 0
            asked = rows.select(self._chosen(teacher, rows))
            logger.info(
                "The teacher `%s` will judge %s rows%s: %s.",
                teacher.name,
                f"{len(asked):,} of the {len(rows):,}" if len(asked) < len(rows) else f"{len(rows):,}",
                f", and {tried:,} labelled source rows to see how far to trust it" if tried else "",
                teacher.cost(Table.concat([asked, self._labelled[:tried]])),
            )

    def teach(self, replies: Table, folder: Path) -> Lesson:
        """Ask the teachers, keeping their opinions in the head's `folder`.

        The replies come with the source's confidences or, without a source, with the model's own.
        """
        task, counts = self._task, _span_counts(replies, self._task)
        records: list[Teaching] = []
        votes: dict[int, Votes] = {}
        on_trial: dict[int, Votes] = {}
        labels = np.array([label for row in self._labelled for label in _labels(row, task)], dtype=float)
        umask = replies.umask | self._labelled.umask
        for number, teacher in enumerate(self._teachers):
            kept = None if teacher.is_free else folder / (OPINIONS_FOLDER if teacher.is_lasting else WORK_FOLDER)
            journal = OpinionJournal(kept, teacher.key(), self._processes.process_index, umask)
            opinions, record = self._on_target(teacher, replies, journal)
            records.append(record)
            if record["trust"] == "left out":
                continue
            votes[number], tried = _votes(opinions, counts), self._on_source(teacher, journal)
            if can_measure(tested := _votes(tried, _span_counts(self._labelled, task)), labels):
                on_trial[number], record["source_rows"] = tested, len(tried)
        if not votes:
            left = "the source alone" if self._has_source else "nothing but the model's own likelihood"
            logger.warning("No teacher is left, so the head learns from %s.", left)
            return Lesson(replies, records)
        source = _confidences(replies, task) if self._has_source else None
        for number, own in votes.items():
            if source is not None and number not in on_trial and not self._teachers[number].knows_level:
                votes[number] = own.at_level_of(source)
        targets, learned = combined(votes, source, Trial(labels, _confidences(self._labelled, task), on_trial))
        for number in learned:
            records[number]["trust"] = "learned"
        found = iter(targets.tolist())
        pairs = ((row, list(islice(found, count))) for row, count in zip(replies, counts, strict=True))
        return Lesson([None if math.isnan(own[0]) else with_support(row, task, own) for row, own in pairs], records)

    def _without_gold(self, rows: Table) -> Table:
        gold = [column for column in rows.columns if canonical(column) in self._gold]
        return rows.with_rows(without_columns(row, gold) for row in rows)

    def _trial_size(self, teacher: Teacher, target_rows: int) -> int:
        """Under a cap, the source's rows get what the target's leave, and at least a quarter."""
        count, cap = len(self._labelled), self._config.max_rows
        if not teacher.is_free:
            count = min(count, _MOST_SOURCE_ROWS, count if cap is None else max(cap - target_rows, cap // 4))
        if count < _LEAST_SOURCE_ROWS:
            return 0
        try:
            teacher.check(self._labelled[:count])
        except InputError:  # They lack its column, or a passage.
            return 0
        return count

    def _chosen(self, teacher: Teacher, rows: Table) -> list[int]:
        cap = None if teacher.is_free else self._config.max_rows
        return _by_lot(rows)[: None if cap is None else cap - self._trials[teacher]]

    def _on_target(
        self, teacher: Teacher, replies: Table, journal: OpinionJournal
    ) -> tuple[dict[int, Opinion], Teaching]:
        chosen = self._chosen(teacher, replies)
        found, fault = opinions_of(
            teacher, self._without_gold(replies.select(chosen)), journal, self._config.max_failures, self._processes
        )
        failed, opinions = len(chosen) - len(found), list(found.values())
        if failed:
            logger.warning(
                "The teacher `%s` failed on %s of %s rows, and teaches nothing of them. %s",
                *(teacher.name, f"{failed:,}", f"{len(chosen):,}", fault),
            )
        if is_constant := _says_the_same(opinions):
            logger.warning(
                "The teacher `%s` says the same of every row (%g), so it is left out. Check that it judges what you "
                "mean it to.",
                *(teacher.name, math.prod(opinions[0].support)),
            )
        trust: Trust = "left out" if is_constant else "as it is"
        record = Teaching(name=teacher.name, rows=len(chosen), failed=failed, trust=trust, source_rows=0)
        return {chosen[position]: opinion for position, opinion in found.items()}, record

    def _on_source(self, teacher: Teacher, journal: OpinionJournal) -> dict[int, Opinion]:
        if not (rows := self._labelled[: self._trials[teacher]]):
            return {}
        try:
            return opinions_of(teacher, rows, journal, self._config.max_failures, self._processes)[0]
        except TeacherError as error:  # A check that was written for the target's rows may suit no others.
            logger.warning("`%s` cannot judge the source's rows, so it is taken as it is. %s", teacher.name, error)
            return {}


def _by_lot(rows: Sequence[Row]) -> list[int]:
    """The rows' positions in an order by hash, so that a higher cap adds to the rows of a lower one."""
    return sorted(range(len(rows)), key=lambda index: key_of(question_key(rows[index])))


def _labelled_rows(source: Scorer | None, task: Task) -> Table:
    rows = Table([], "the source's held-out rows")
    if isinstance(source, HeadScorer) and source.task.name == task.name:
        rows = Table(source.head.record.held_out, rows.source, umask=source.head.record.umask)
    usable = [index for index in _by_lot(rows) if not task.is_void(rows[index])]
    # Where only whole replies are marked, the spans that have a label are all right, and no fair sample.
    return rows.select([] if any(None in _labels(rows[index], task) for index in usable) else usable)


def _labels(row: Row, task: Task) -> list[bool | None]:
    return [span.correct for span in judged_spans(row, task)] if task.lists_spans else [row["correct"]]


def _span_counts(replies: Table, task: Task) -> list[int]:
    return [len(row["spans"]) if task.lists_spans else 1 for row in replies]


def _confidences(replies: Table, task: Task) -> Floats:
    return np.array([row["confidence"] for row in by_span(replies, task)], dtype=float)


def _says_the_same(opinions: Sequence[Opinion]) -> bool:
    """Of every span, or of every whole reply, whose spans then got shares that depend on their number."""
    first = opinions[0].support
    if any(len(set(opinion.support)) > 1 for opinion in opinions):
        return False
    return all(opinion.support[0] == first[0] for opinion in opinions) or all(
        math.isclose(math.prod(opinion.support), math.prod(first)) for opinion in opinions
    )


def _votes(opinions: Mapping[int, Opinion], counts: Sequence[int]) -> Votes:
    """One entry for each span of each row, of which `counts` says how many it has."""
    values, starts = np.full((2, sum(counts)), np.nan), np.cumsum([0, *counts])
    for index, opinion in opinions.items():
        values[:, starts[index] : starts[index + 1]] = opinion.support, opinion.face_value
    return Votes(*values)
