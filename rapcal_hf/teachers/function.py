"""The user's own check as a teacher: unit tests, a query, a judge."""

import copy
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Self, TypeAlias

from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.teachers.config import TeacherConfig
from rapcal_hf.teachers.journal import key_of
from rapcal_hf.teachers.outcomes import Outcomes, as_plain, described, failure, support_outcome
from rapcal_hf.teachers.replies import as_judged, judged_spans
from rapcal_hf.teachers.teacher import Teacher
from rapcal_hf.teachers.time_limit import OutOfTime, within

# Rows in, and for each a probability or a verdict: one for the reply, or a list with one for each span.
TeacherFunction: TypeAlias = Callable[[Table], Iterable[object]]
_CONTRACT = "It gets a list of rows, and returns a list with a number from 0 to 1, or True or False, for each."
_CONSTANTS = str | bytes | Real | None
# A closure may hold itself.
_DEEPEST = 6


class FunctionTeacher(Teacher):
    """Calls a function on one row at a time, so that a failure or a stall costs that row alone.

    The function is like `adapt`'s `source`: it takes a list of rows and returns a list of probabilities. The rows
    have the user's own columns and no labels. Where they have `spans`, each with its `text`, it may give a row a
    list with a probability for each.

    >>> teacher = FunctionTeacher(lambda rows: [row["prediction"].isdigit() for row in rows])
    >>> teacher.score_rows(Table([{"question": "Legs of a spider?", "prediction": "8"}]))[0]["confidence"]
    1.0

    Args:
        function: The check.
        timeout: The seconds that it may take for a row.
        name: By default the function's own.
    """

    def __init__(self, function: TeacherFunction, timeout: float = TeacherConfig.timeout, name: str = "") -> None:
        inner = function.func if isinstance(function, partial) else function
        named = inner if hasattr(inner, "__qualname__") else type(inner)
        super().__init__(name or f"{named.__module__}:{named.__qualname__}")
        self._function, self._timeout, self._file = function, timeout, b""
        with suppress(OSError, TypeError):  # A notebook's function has no file.
            self._file = Path(inspect.getfile(named)).read_bytes()
        # A closure or an object may hold state that no digest shows, so a new run asks it again.
        self.is_lasting = bool(self._file) and inspect.isfunction(function) and "<" not in function.__qualname__

    @classmethod
    def imported(cls, spec: str, timeout: float = TeacherConfig.timeout) -> Self:
        """The teacher that `package.module:function` names. As under `python -m`, the current folder is searched."""
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            function = pkgutil.resolve_name(spec)
        except Exception as error:
            raise InputError(f"Could not import the teacher `{spec}`: {described(error)}.") from error
        if not callable(function):
            raise InputError(f"The teacher `{spec}` is no function. {_CONTRACT}")
        return cls(function, timeout, spec)

    def digest(self) -> str:
        return key_of([self.name, self._file, _fixed_parts(self._function)])

    def check(self, rows: Table, *, answered: bool = True) -> None:
        """What a function needs shows only when it is called."""

    def cost(self, rows: Table) -> str:
        return f"{len(rows):,} calls of at most {self._timeout:g} seconds"

    def asked(self, row: Row) -> object:
        return as_judged(row, self.task)

    def ask(self, rows: Table) -> Outcomes:
        for position in range(len(rows)):
            yield position, self._outcome(rows.select([position]))

    def _outcome(self, one: Table) -> Row:
        given = one.with_rows([copy.deepcopy(as_judged(one[0], self.task))])
        try:
            found = within(self._timeout, partial(self._call, given))
        except OutOfTime:
            return failure(f"it took over {self._timeout:g} seconds. Raise --teacher-timeout.")
        except (Exception, SystemExit) as error:
            advice = f" {_CONTRACT}" if isinstance(error, TypeError | AttributeError) else ""
            return failure(f"it raised {described(error)}.{advice}")
        if len(found) != 1:
            return failure(f"it returned {len(found)} values for one row. {_CONTRACT}")
        return support_outcome(found[0], len(judged_spans(one[0], self.task)))

    def _call(self, rows: Table) -> list[object]:
        found = as_plain(self._function(rows))
        return list(found) if isinstance(found, Iterable) and not isinstance(found, str | bytes | Mapping) else [found]


def _fixed_parts(value: object, depth: int = 0) -> object:
    """A callable's code and the constants that it is bound to. They tell it from an edited one in a new process."""
    if isinstance(value, _CONSTANTS):
        return value
    if depth > _DEEPEST:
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
