"""The `Backend` protocol, and the decoding settings."""

from collections.abc import Generator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Protocol, runtime_checkable

from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.trace import Trace
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.task import Task

DEFAULT_BATCH_SIZE = 64


@dataclass(frozen=True)
class Decoding:
    """How replies are generated.

    Attributes:
        max_new_tokens: The maximum length of a reply, by default the prompt config's.
        temperature: 0 is greedy decoding. Above it, tokens are sampled.
        top_p: Sample only among the likeliest tokens that together reach this probability.
        seed: A sample depends only on it, the row's prompt and the row's `sample` column.
        batch_size: How many rows are decoded together. It does not change the result.
    """

    max_new_tokens: int | None = None
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    batch_size: int = DEFAULT_BATCH_SIZE

    def __post_init__(self) -> None:
        for name in ("max_new_tokens", "batch_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be at least 1, but it is {value}.")
        if not isinstance(self.seed, Integral):
            raise InputError(
                f"seed must be a whole number, but it is {self.seed!r}. Each seed gives different samples."
            )
        if not isinstance(self.temperature, Real) or not 0 <= self.temperature < float("inf"):
            raise InputError(f"temperature must be 0 or more, but it is {self.temperature}.")
        if not isinstance(self.top_p, Real) or not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, but it is {self.top_p}.")

    def digest(self) -> str:
        """A cache key for whatever changes the replies. It is empty for the defaults."""
        drawing = (self.temperature, self.top_p, self.seed) if self.temperature else None
        return "" if not (drawing or self.max_new_tokens) else repr((self.max_new_tokens, drawing))


@runtime_checkable
class Backend(Protocol):
    """Generates replies to rows, or reads the replies that they have, and returns a `Trace` of each.

    Attributes:
        name: What a head trained on this backend records as `reads`.
        provides: What its traces hold: `token_probs`, and optionally `distributions` (the other three statistics) and
            `states`.
    """

    name: str
    provides: frozenset[str]

    def digest(self) -> str:
        """A cache key for everything that determines the traces besides the rows, the task and the decoding."""

    def check(self, rows: Table, *, writing: bool) -> None:
        """Raise `InputError`, before any long work, if the rows cannot be answered, or cannot be read."""

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        """Yield each row's position with the trace of a new reply, in any order. Closing it drops the rest."""

    def read(self, rows: Table, task: Task, batch_size: int, advance: Advance = silent) -> list[Trace]:
        """The trace of each row's `prediction`, in order."""


def write_in_order(backend: Backend, rows: Table, task: Task, decoding: Decoding) -> list[Trace]:
    """The trace of a new reply to each row, once all are written."""
    traces = dict(backend.write(rows, task, decoding))
    return [traces[index] for index in range(len(rows))]
