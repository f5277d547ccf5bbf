"""What every source of confidences does."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

from rapcal_hf.core.rows import Advance, Row, silent

if TYPE_CHECKING:
    from rapcal_hf.data import Table

# Rows in, and for each the probability that its `prediction` is right.
ScoreFunction: TypeAlias = Callable[["Table"], Sequence[float]]


@runtime_checkable
class Scorer(Protocol):
    """Gives rows a confidence. `adapt` learns from any scorer, and asks it nothing else.

    Attributes:
        atc_threshold: The confidence above which its own training rows were as many as their right answers, if known.
    """

    atc_threshold: float | None

    def digest(self) -> str:
        """A key for stopped runs, of all that shapes the confidences besides the rows."""

    def check(self, rows: "Table", *, answered: bool = True) -> None:
        """Raise `InputError` if it cannot score the rows. Unless `answered`, their predictions are still to come."""

    def score_rows(self, rows: "Table", advance: Advance = silent) -> list[Row]:
        """Copies of the rows with `confidence` and `flags`, and with `scored_by` if a head gave it."""
