"""A plain function as a `Scorer`."""

from collections.abc import Callable, Iterable, Mapping

from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.scorer import as_plain, probabilities
from rapcal_hf.data import Row, Table
from rapcal_hf.data.scores import with_confidence


class FunctionScorer:
    """Calls a function on rows, and checks that it returns a probability for each.

    >>> FunctionScorer(lambda rows: [0.25] * len(rows)).score_rows(Table([{"prediction": "Lima"}]))
    [{'prediction': 'Lima', 'flags': [], 'confidence': 0.25}]
    """

    atc_threshold: float | None = None

    def __init__(self, function: Callable[[Table], Iterable[object]]) -> None:
        self.function = function

    def digest(self) -> str:
        # With the function's address, so that one that has been edited inherits nothing from a stopped run.
        return repr(self.function)

    def check(self, rows: Table, *, answered: bool = True) -> None:
        """What a function needs shows only when it is called."""

    def call(self, rows: Table) -> list[object]:
        """What the function returns, unchecked. A single value is a list of one."""
        found = as_plain(self.function(rows))
        return list(found) if isinstance(found, Iterable) and not isinstance(found, str | bytes | Mapping) else [found]

    def score_rows(self, rows: Table, advance: Advance = silent) -> list[Row]:
        confidences = probabilities(self.call(rows), rows, "the source")
        advance(len(rows))
        return list(map(with_confidence, rows, confidences))
