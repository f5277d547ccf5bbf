"""The user's own code as a teacher: a `Scorer`, or a function such as unit tests, a query or a judge."""

import copy
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Self, TypeAlias

from rapcal_hf.core.keys import digest
from rapcal_hf.core.scorer import Scorer, require_one_per_row
from rapcal_hf.core.store import Outcomes
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.function import FunctionScorer
from rapcal_hf.scoring.imports import described, import_named
from rapcal_hf.teachers.config import TeacherConfig
from rapcal_hf.teachers.replies import as_judged
from rapcal_hf.teachers.teacher import Teacher, in_batches, support_outcome
from rapcal_hf.teachers.time_limit import OutOfTime, within

# Rows in, and for each a probability or a verdict: one for the reply, or a list with one for each span.
TeacherFunction: TypeAlias = Callable[[Table], Iterable[object]]
_CONTRACT = "It gets a list of rows, and returns a list with a number from 0 to 1, or True or False, for each."
_CONSTANTS = str | bytes | Real | None
# A closure may hold itself.
_MAX_DEPTH = 6


class ScorerTeacher(Teacher):
    """Any scorer as a teacher. It gets rows in batches, without labels or scores."""

    _batch_size = 64

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(type(scorer).__name__)
        self._scorer = scorer

    def digest(self) -> str:
        return self._scorer.digest()

    def check(self, rows: Table, *, answered: bool = True) -> None:
        self._scorer.check(rows, answered=answered)

    def cost(self, rows: Table) -> str:
        return f"{len(rows):,} rows to score"

    def asked(self, row: Row) -> Row:
        return as_judged(row, self.task)

    def ask(self, rows: Table) -> Outcomes:
        return in_batches(rows, self._batch_size, self._outcomes)

    def _outcomes(self, rows: Table) -> list[Row]:
        verdicts = self._verdicts(rows.with_rows(copy.deepcopy(self.asked(row)) for row in rows))
        return list(map(support_outcome, verdicts, (len(self.task.spans_in(row)) for row in rows)))

    def _verdicts(self, rows: Table) -> list[object]:
        """For each row, the confidences of its spans if the scorer gave them all, or else that of the reply."""
        try:
            scored = self._scorer.score_rows(rows)
        except Exception as error:
            raise InputError(f"it raised {described(error)}.") from error
        require_one_per_row(scored, rows, "it")
        return list(map(self._verdict, rows, scored))

    def _verdict(self, row: Row, scored: Row) -> object:
        # Fields that a reply leaves out may share their offsets, and differ by name.
        theirs = {(s["start"], s["end"], s.get("name")): s.get("confidence") for s in scored.get("spans") or ()}
        own = [
            theirs.get((s.start, s.end, s.name), theirs.get((s.start, s.end, None))) for s in self.task.spans_in(row)
        ]
        return scored.get("confidence") if None in own else own


class FunctionTeacher(ScorerTeacher):
    """Calls a function on one row at a time, so that a failure or a stall affects only that row.

    The function is like `adapt`'s `source`: it takes a list of rows and returns a list of probabilities. The rows
    have the user's own columns and no labels. Where they have `spans`, each with its `text`, it may give a row a
    list with a probability for each.

    >>> teacher = FunctionTeacher(lambda rows: [row["prediction"].isdigit() for row in rows])
    >>> teacher.score_rows(Table([{"question": "Legs of a spider?", "prediction": "8"}]))[0]["confidence"]
    1.0

    Args:
        function: Judges the rows.
        timeout: The time limit per row, in seconds.
        name: Shown in messages and the model card; by default `module:function`.
    """

    _batch_size = 1
    _scorer: FunctionScorer

    def __init__(self, function: TeacherFunction, timeout: float = TeacherConfig.timeout, name: str = "") -> None:
        inner = function.func if isinstance(function, partial) else function
        named = inner if hasattr(inner, "__qualname__") else type(inner)
        super().__init__(FunctionScorer(function))
        self.name, self._timeout, self._file = name or f"{named.__module__}:{named.__qualname__}", timeout, b""
        with suppress(OSError, TypeError):  # A notebook's function has no file.
            self._file = Path(inspect.getfile(named)).read_bytes()
        # A closure or an object may hold state that no digest shows, so a new run calls it again.
        self.is_lasting = bool(self._file) and inspect.isfunction(function) and "<" not in function.__qualname__

    @classmethod
    def imported(cls, spec: str, timeout: float = TeacherConfig.timeout) -> Self:
        """The teacher that `package.module:function` names. As under `python -m`, the current folder is searched."""
        function = import_named(spec, "teacher")
        if not callable(function):
            raise InputError(f"The teacher `{spec}` is not a function. {_CONTRACT}")
        return cls(function, timeout, spec)

    def digest(self) -> str:
        return digest([self.name, self._file, _fixed_parts(self._scorer.function)])[:32]

    def cost(self, rows: Table) -> str:
        return f"{len(rows):,} calls of at most {self._timeout:g} seconds"

    def _verdicts(self, rows: Table) -> list[object]:
        try:
            found = within(self._timeout, partial(self._scorer.call, rows))
        except OutOfTime:
            raise InputError(f"it took over {self._timeout:g} seconds. Raise --teacher-timeout.") from None
        except (Exception, SystemExit) as error:
            advice = f" {_CONTRACT}" if isinstance(error, TypeError | AttributeError) else ""
            raise InputError(f"it raised {described(error)}.{advice}") from error
        if len(found) != 1:
            raise InputError(f"it returned {len(found)} values instead of 1, one per row. {_CONTRACT}")
        return found


def _fixed_parts(value: object, depth: int = 0) -> object:
    """A callable's code and bound constants, which do not vary between runs. Stored opinions are keyed by them."""
    if isinstance(value, _CONSTANTS):
        return value
    if depth > _MAX_DEPTH:
        return None
    parts: list[object] = []
    if isinstance(value, tuple):
        parts = list(value)
    elif isinstance(value, partial):
        parts = [value.func, value.args, tuple(value.keywords.items())]
    elif inspect.iscode(value):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif inspect.isfunction(value):
        parts = [value.__code__, value.__defaults__, tuple(inspect.getclosurevars(value).nonlocals.values())]
    elif inspect.ismethod(value):
        parts = [value.__func__]
    elif callable(value):
        parts = [inspect.getattr_static(value, "__call__")]
    return [_fixed_parts(part, depth + 1) for part in parts]
