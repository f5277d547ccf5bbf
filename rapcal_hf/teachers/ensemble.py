"""The teachers of one run: what they will cost, which rows they are asked about, and their joint pseudo-labels."""

import logging
import math
from collections.abc import Container, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from scipy.stats import binom
from tqdm.auto import tqdm

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.core.checks import Floats
from rapcal_hf.core.keys import Key, digest
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.core.store import ALONE, ERROR, OPINIONS_FOLDER, WORK_FOLDER, Processes, Store, shared_key
from rapcal_hf.data import Row, Table
from rapcal_hf.data.paths import canonical
from rapcal_hf.data.splits import question_key
from rapcal_hf.data.table import without_columns
from rapcal_hf.data.values import PARSERS
from rapcal_hf.errors import InputError
from rapcal_hf.heads.adaptation import Teaching, Trust
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import span_labels
from rapcal_hf.tasks.registry import task_settings
from rapcal_hf.teachers.config import TeacherConfig
from rapcal_hf.teachers.replies import with_support
from rapcal_hf.teachers.teacher import Opinion, Teacher, TeacherError
from rapcal_hf.teachers.weighting import Trial, Votes, can_measure, combined

logger = logging.getLogger(__name__)
# Only a handful of weights are learned: more source rows would only add cost, and fewer would show nothing.
_MAX_SOURCE_ROWS, _MIN_SOURCE_ROWS = 300, 20
# A run stops early once so many failures have this p-value, for a teacher that fails at the allowed rate.
_EARLY_STOP_P = 1e-6


class PseudoLabels(NamedTuple):
    """The `positions` of the replies that were judged, their `rows` with the confidences to learn, and the record."""

    positions: list[int]
    rows: Table
    teachers: list[Teaching]


class Ensemble:
    """Combines teachers. Call `prepare` before any costly work, and `pseudo_labels` once there are replies.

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
        """Raise `InputError` if a teacher cannot judge the rows. It can run before the student is loaded."""
        for teacher in self._teachers:
            teacher.task = task
            teacher.check(self._without_gold(rows), answered=answered)

    def prepare(
        self, student: HeadScorer, rows: Table, source: Scorer | None, decoding: Decoding, *, answered: bool
    ) -> None:
        """Check that each teacher can judge the rows, and state its cost.

        Their weights will be learned on the rows that `source` held out, if it is a head that has them: they are
        answered, labelled, and scored out of sample.
        """
        self.check(rows, student.task, answered=answered)
        self._task, self._has_source = student.task, source is not None
        labelled = _labelled_rows(source, student.task)
        known = {*rows.columns, *PARSERS, *task_settings(), *student.task.input_columns, "spans"}
        # A column that only the source has may be its gold, under a name that is not known here.
        foreign = set(labelled.columns) - known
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
                    "The source's labelled rows are not sent to `%s`, so its weight is not learned. To send them, "
                    "add --teacher-send-source-rows.",
                    teacher.name,
                )
            self._trials[teacher] = tried = self._trial_size(teacher, len(rows)) if can_try else 0
            asked = rows.select(self._chosen(teacher, rows))
            logger.info(
                "The teacher `%s` will judge %s rows%s: %s.",
                teacher.name,
                f"{len(asked):,} of the {len(rows):,}" if len(asked) < len(rows) else f"{len(rows):,}",
                f", and {tried:,} labelled source rows to learn its weight" if tried else "",
                teacher.cost(Table.concat([asked, self._labelled[:tried]])),
            )

    def pseudo_labels(self, replies: Table, folder: Path) -> PseudoLabels:
        """Ask the teachers, storing their opinions in the head's `folder`.

        The replies come with the source's confidences or, without a source, with the model's own.
        """
        task, counts = self._task, _span_counts(replies, self._task)
        records: list[Teaching] = []
        votes: dict[int, Votes] = {}
        on_trial: dict[int, Votes] = {}
        labels = span_labels(self._labelled, task)
        source = _confidences(replies, task) if self._has_source else None
        for number, teacher in enumerate(self._teachers):
            key = shared_key(Key("opinions", teacher.digest(), teacher.digest_v1()), self._processes)
            kept = folder / (OPINIONS_FOLDER if teacher.is_lasting else WORK_FOLDER)
            store = Store(None, key) if teacher.is_free else Store(kept, key, self._processes)
            opinions, record = self._on_target(teacher, replies, store)
            records.append(record)
            if record["trust"] == "left out":
                continue
            votes[number], tried = _votes(opinions, counts), self._on_source(teacher, store)
            if can_measure(tested := _votes(tried, _span_counts(self._labelled, task)), labels):
                on_trial[number], record["source_rows"] = tested, len(tried)
            elif source is not None and not teacher.knows_accuracy:
                votes[number] = votes[number].with_mean_of(source)
        if not votes:
            left = "the source alone" if self._has_source else "nothing but the model's own likelihood"
            logger.warning("No teacher is left, so the head learns from %s.", left)
            return PseudoLabels(list(range(len(replies))), replies, records)
        trial = Trial(labels, _confidences(self._labelled, task), on_trial)
        targets, learned = combined(votes, source, trial, _confidences(replies, task))
        for number in learned:
            records[number]["trust"] = "learned"
        found = iter(targets.tolist())
        support = [list(islice(found, count)) for count in counts]
        judged = [index for index, own in enumerate(support) if not math.isnan(own[0])]
        wholes = (mean(self._teachers[number].reply_confidence(support[i]) for number in votes) for i in judged)
        rows = replies.select(judged).with_rows(
            with_support(replies[i], task, support[i], whole) for i, whole in zip(judged, wholes, strict=True)
        )
        return PseudoLabels(judged, rows, records)

    def _without_gold(self, rows: Table) -> Table:
        gold = [column for column in rows.columns if canonical(column) in self._gold]
        return rows.with_rows(without_columns(row, gold) for row in rows)

    def _trial_size(self, teacher: Teacher, target_rows: int) -> int:
        """How many source rows it judges. Under a cap they get what the target leaves, but at least a quarter."""
        count, cap = len(self._labelled), self._config.max_rows
        if not teacher.is_free:
            count = min(count, _MAX_SOURCE_ROWS, count if cap is None else max(cap - target_rows, cap // 4))
        if count < _MIN_SOURCE_ROWS:
            return 0
        try:
            teacher.check(self._labelled[:count])
        except InputError:  # They lack its column, or a context.
            return 0
        return count

    def _chosen(self, teacher: Teacher, rows: Table) -> list[int]:
        cap = None if teacher.is_free else self._config.max_rows
        return _hash_order(rows)[: None if cap is None else cap - self._trials[teacher]]

    def _on_target(self, teacher: Teacher, replies: Table, store: Store) -> tuple[dict[int, Opinion], Teaching]:
        chosen = self._chosen(teacher, replies)
        found, fault = self._ask(teacher, self._without_gold(replies.select(chosen)), store)
        failed, opinions = len(chosen) - len(found), list(found.values())
        if failed:
            logger.warning(
                "The teacher `%s` has no opinion of %s of %s rows, which are skipped. %s",
                *(teacher.name, f"{failed:,}", f"{len(chosen):,}", fault),
            )
        if is_constant := bool(opinions) and _is_constant(opinions):
            logger.warning(
                "The teacher `%s` gives every row the same opinion (%g), so it is left out. Check that it judges "
                "what you intend.",
                *(teacher.name, math.prod(opinions[0].support)),
            )
        trust: Trust = "left out" if is_constant or not opinions else "as it is"
        record = Teaching(name=teacher.name, rows=len(chosen), failed=failed, trust=trust, source_rows=0)
        return {chosen[position]: opinion for position, opinion in found.items()}, record

    def _on_source(self, teacher: Teacher, store: Store) -> dict[int, Opinion]:
        if not (rows := self._labelled[: self._trials[teacher]]):
            return {}
        try:
            return self._ask(teacher, rows, store)[0]
        except TeacherError as error:  # A check that was written for the target's rows may suit no others.
            logger.warning(
                "`%s` cannot judge the source's rows, so its weight is not learned. %s", teacher.name, error
            )
            return {}

    def _ask(self, teacher: Teacher, rows: Table, store: Store) -> tuple[dict[int, Opinion], str | None]:
        """The opinions by position, without the rows that it failed on or did not answer, and an example of those.

        Raises:
            TeacherError: If it fails on too many rows, or clearly will. The rows are in pseudo-random order.
        """

        def too_many(counted: str, example: str | None) -> TeacherError:
            return TeacherError(
                f"The teacher `{teacher.name}` failed on {counted} rows, and --teacher-max-failures allows "
                f"{allowed:.0%}. {example}{store.resume_hint('opinions')}"
            )

        keys, allowed = [digest(teacher.asked(row))[:32] for row in rows], self._config.max_failures
        first_of = {key: index for index, key in reversed(list(enumerate(keys)))}
        own = sorted(first_of.values())[store.processes.process_index :: store.processes.num_processes]
        if stored := store.folder and sum(key in store and ERROR not in store[key] for key in first_of):
            logger.info("Reusing %s opinions of `%s` from %s.", f"{stored:,}", teacher.name, store.folder)
        is_quiet, failures = teacher.is_free or store.processes.process_index > 0, 0
        try:
            with (
                tqdm(total=len(own), desc=f"Asking {teacher.name}", unit="row", disable=is_quiet) as bar,
                closing(store.fill(rows.select(own), [keys[i] for i in own], teacher.ask, bar.update)) as outcomes,
            ):
                for count, (position, outcome) in enumerate(outcomes, 1):
                    if ERROR in outcome and not teacher.is_free:
                        failures += 1
                        if binom.sf(failures - 1, count, allowed) < _EARLY_STOP_P:
                            example = f"{rows.where(own[position])}: {outcome[ERROR]}"
                            raise too_many(f"{failures:,} of the first {count:,}", example)
        except RequestError as error:
            hint = store.resume_hint("opinions")
            raise TeacherError(f"The teacher `{teacher.name}` cannot be asked. {error}{hint}") from None
        store.sync()
        found = [store[key] for key in keys]
        failed = sorted((i for i, outcome in enumerate(found) if ERROR in outcome), key=rows.numbers.__getitem__)
        first = f"{rows.where(failed[0])}: {found[failed[0]][ERROR]}" if failed else None
        if len(failed) > allowed * len(rows) or len(failed) == len(rows):
            raise too_many(f"{len(failed):,} of {len(rows):,}", first)
        judged = [index for index, outcome in enumerate(found) if ERROR not in outcome]
        # Only replies are stored, so they are compared anew, which may take an encoder's time.
        slowly = tqdm(judged, desc="Comparing", unit="row", delay=2, disable=store.processes.process_index > 0)
        opinions = {i: opinion for i in slowly if (opinion := teacher.opinion(rows[i], found[i]))}
        silent = (f"{rows.where(i)}: it declined, or gave no usable answer." for i in judged if i not in opinions)
        return opinions, first or next(silent, None)


def _hash_order(rows: Sequence[Row]) -> list[int]:
    """The rows' positions in an order by hash, so that a higher cap adds to the rows of a lower one."""
    return sorted(range(len(rows)), key=lambda index: digest(question_key(rows[index])))


def _labelled_rows(source: Scorer | None, task: Task) -> Table:
    rows = Table([], "the source's held-out rows")
    if isinstance(source, HeadScorer) and source.task.name == task.name:
        rows = Table(source.head.record.held_out, rows.source, umask=source.head.record.umask)
    usable = [index for index in _hash_order(rows) if not task.is_void(rows[index])]
    # Where only whole replies are labelled, the spans that have a label are all correct, and no fair sample.
    is_labelled = all(span.correct is not None for index in usable for span in task.spans_in(rows[index]))
    return rows.select(usable if is_labelled else [])


def _span_counts(replies: Table, task: Task) -> list[int]:
    return [len(task.spans_in(row)) for row in replies]


def _confidences(replies: Table, task: Task) -> Floats:
    return np.array([span.confidence for row in replies for span in task.spans_in(row)], dtype=float)


def _is_constant(opinions: Sequence[Opinion]) -> bool:
    """Whether all spans have the same value, or all replies do and it was spread evenly over their spans."""
    first = opinions[0].support
    if any(len(set(opinion.support)) > 1 for opinion in opinions):
        return False
    return all(opinion.support[0] == first[0] for opinion in opinions) or all(
        math.isclose(math.prod(opinion.support), math.prod(first)) for opinion in opinions
    )


def _votes(opinions: Mapping[int, Opinion], counts: Sequence[int]) -> Votes:
    """One entry per span. `counts` has the number of spans in each row."""
    values, starts = np.full((2, sum(counts)), np.nan), np.cumsum([0, *counts])
    for index, opinion in opinions.items():
        values[:, starts[index] : starts[index + 1]] = opinion.support, opinion.confidences
    return Votes(*values)
