"""Rows in, confidences out: what heads, served heads, functions, teachers and baseline methods have in common."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

from rapcal_hf.core.rows import Advance, Row, silent
from rapcal_hf.errors import InputError

if TYPE_CHECKING:
    from rapcal_hf.data import Table

# Rows in, and for each the probability that its `prediction` is correct.
ScoreFunction: TypeAlias = Callable[["Table"], Sequence[float]]


@runtime_checkable
class Scorer(Protocol):
    """Gives rows a confidence. `adapt` can learn from any scorer, as its source or as a teacher.

    Attributes:
        atc_threshold: If known, the threshold for which the fraction of confidences above it estimates the accuracy.
    """

    atc_threshold: float | None

    def digest(self) -> str:
        """A cache key for everything that determines the confidences besides the rows."""

    def check(self, rows: "Table", *, answered: bool = True) -> None:
        """Raise `InputError` if it cannot score the rows. Unless `answered`, they have no predictions yet."""

    def score_rows(self, rows: "Table", advance: Advance = silent) -> list[Row]:
        """Copies of the rows with `confidence` and `flags`, and with `scored_by` if a head scored them."""


def as_plain(value: object) -> object:
    """NumPy's, pandas' and torch's values as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def probability(value: object, who: str) -> float:
    """A value that a user's code returned, if it is a number from 0 to 1, True or False."""
    if not isinstance(value := as_plain(value), Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{who} returned {value!r:.200}, which is not a probability.")
    return float(value)


def require_one_per_row(values: Sequence[object], rows: "Table", who: str) -> None:
    if len(values) != len(rows):
        raise InputError(f"{rows.where(0)}: {who} returned {len(values)} values instead of {len(rows)}, one per row.")


def probabilities(values: Sequence[object], rows: "Table", who: str) -> list[float]:
    """Each row's `probability`. An error names the row."""
    require_one_per_row(values, rows, who)
    return [probability(value, f"{rows.where(index)}: {who}") for index, value in enumerate(values)]
