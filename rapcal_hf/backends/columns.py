"""The backend of rows that were answered elsewhere, and possibly bring their own probabilities."""

from collections.abc import Generator

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.trace import Trace
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.readers.columns import require_column, traces_in_column
from rapcal_hf.tasks import Task

_PROVIDES = {"top_probs": {"token_probs", "distributions"}, "prediction": set()}


class ColumnBackend:
    """Reads the column `name`. It has no model, so it generates nothing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.provides = frozenset(_PROVIDES.get(name, {"token_probs"}))

    def digest(self) -> str:
        return self.name

    def check(self, rows: Table, *, writing: bool) -> None:
        if writing:
            raise self._cannot_write()
        require_column(rows, self.name)

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        raise self._cannot_write()

    def read(self, rows: Table, task: Task, batch_size: int, advance: Advance = silent) -> list[Trace]:
        traces = traces_in_column(rows, self.name, task)
        advance(len(rows))
        return traces

    def _cannot_write(self) -> InputError:
        return InputError(
            f"This head has no backbone to answer with. Score rows that have `{self.name}` (`rapcal score`, or "
            "/score), or let a server answer with --base-url and --api-model."
        )
