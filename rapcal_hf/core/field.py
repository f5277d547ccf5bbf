"""A typed value in a structured reply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Field:
    """One decision in a JSON reply.

    Attributes:
        path: The names and positions that lead to it.
        value: None if it is null or left out.
        start: Where the value starts in the reply, after the quote of a string.
        end: Where it ends, before such a quote. A field that is left out ends where it starts.
        rules: The JSON Schema keywords that apply to it.
        error: How it breaks the schema, if it does.
    """

    path: tuple[str, ...]
    value: object
    start: int
    end: int
    rules: Mapping[str, Any]
    error: str | None = None

    @property
    def pointer(self) -> str:
        """Its JSON Pointer.

        >>> Field(("sizes", "S/M"), 3, 0, 1, {}).pointer
        '/sizes/S~1M'
        """
        return "".join(f"/{name.replace('~', '~0').replace('/', '~1')}" for name in self.path)

    @property
    def is_left_out(self) -> bool:
        return self.value is None and self.start == self.end

    @property
    def is_blank(self) -> bool:
        """Whether it is null, empty or left out."""
        return self.value in (None, [], {})
