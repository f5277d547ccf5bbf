"""What comes of asking a teacher about a row: JSON values to keep, or why there are none."""

from collections.abc import Callable, Generator, Iterable, Sequence
from numbers import Real
from typing import TypeAlias

from rapcal_hf.backends.endpoints import quotable
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError

# The one key of the outcome of a row that a teacher failed on.
ERROR = "error"
# Positions among the rows that were asked about, each with its outcome, in any order.
Outcomes: TypeAlias = Generator[tuple[int, Row], None, None]


def failure(reason: str) -> Row:
    return {ERROR: reason}


def described(error: BaseException) -> str:
    return quotable(f"{type(error).__name__}: {error}", None)


def as_plain(value: object) -> object:
    """NumPy's, pandas' and torch's values as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def support_outcome(verdict: object, spans: int) -> Row:
    """The outcome of a probability for a whole reply, or of a list with one for each of its spans.

    >>> support_outcome(0.25, spans=2), support_outcome("yes", spans=1)
    ({'support': [0.5, 0.5]}, {'error': "it returned 'yes', which is no probability."})
    """
    verdict = as_plain(verdict)
    values = list(map(as_plain, verdict)) if isinstance(verdict, list | tuple) else [verdict]
    support = [float(value) for value in values if isinstance(value, Real) and not value < 0 and value <= 1]
    if len(support) < len(values):
        return failure(f"it returned {quotable(repr(verdict), None)}, which is no probability.")
    if not isinstance(verdict, list | tuple):
        # A verdict on the whole names no span, so each gets a share whose product it is.
        return {"support": [support[0] ** (1 / spans)] * spans}
    if len(support) != spans:
        return failure(f"it returned {len(support)} probabilities for a reply with {spans} spans.")
    return {"support": support}


def in_batches(rows: Table, size: int, judge: Callable[[Table], Sequence[Row]]) -> Outcomes:
    """Ask about `size` rows at once. A batch that raises `InputError` is halved, down to the row that is at fault."""
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        found: Iterable[tuple[int, Row]]
        try:
            found = enumerate(judge(batch))
        except InputError as error:
            reason = str(error).removeprefix(f"{batch.where(0)}: ")
            found = in_batches(batch, -(-len(batch) // 2), judge) if len(batch) > 1 else [(0, failure(reason))]
        yield from ((start + position, outcome) for position, outcome in found)
