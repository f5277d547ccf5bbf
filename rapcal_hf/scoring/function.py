"""A plain function as a `Scorer`."""

from numbers import Real

from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.scorer import ScoreFunction
from rapcal_hf.data import Row, Table
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.errors import InputError


class FunctionScorer:
    """Calls a function on chunks of rows, and checks that it returns a probability for each.

    >>> FunctionScorer(lambda rows: [0.25] * len(rows)).score_rows(Table([{"prediction": "Lima"}]))
    [{'prediction': 'Lima', 'flags': [], 'confidence': 0.25}]
    """

    atc_threshold: float | None = None

    def __init__(self, function: ScoreFunction) -> None:
        self._function = function

    def digest(self) -> str:
        # With the function's address, so that one that has been edited inherits nothing from a stopped run.
        return repr(self._function)

    def check(self, rows: Table, *, answered: bool = True) -> None:
        """What a function needs shows only when it is called."""

    def score_rows(self, rows: Table, advance: Advance = silent) -> list[Row]:
        found = list(self._function(rows))
        if len(found) != len(rows):
            raise InputError(f"{rows.where(0)}: the source gave {len(found)} confidences for {len(rows)} rows.")
        for index, value in enumerate(found):
            if not isinstance(value, Real) or not 0 <= value <= 1:
                raise InputError(f"{rows.where(index)}: the source gave {value!r}, which is no probability.")
        advance(len(rows))
        return [with_confidence(row, float(value)) for row, value in zip(rows, found, strict=True)]
