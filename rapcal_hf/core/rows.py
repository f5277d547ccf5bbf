"""A row of a table, and the progress of a pass over rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
# Told how many more rows are finished. A negative number takes back rows that must be done again.
Advance: TypeAlias = Callable[[int], object]


def silent(_: int) -> None:
    """Report no progress."""
