"""The backend of rows that bring their own probabilities, in `top_probs`, `token_probs` or `raw_confidence`."""

from collections.abc import Generator

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.trace import Trace
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.columns import require_column, traces_in_column
from rapcal_hf.tasks import Task


class ColumnBackend:
    """Reads the column `name`. It has no model, so it writes nothing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.provides = frozenset({"token_probs", "distributions"} if name == "top_probs" else {"token_probs"})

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
