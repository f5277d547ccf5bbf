"""A row of a table, and the progress of a pass over rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
# A progress callback, given the number of newly finished rows. A negative number undoes progress.
Advance: TypeAlias = Callable[[int], object]


def silent(_: int) -> None:
    """Report no progress."""
