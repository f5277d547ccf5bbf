"""A scored part of a reply."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from rapcal_hf.core.rows import Row


@dataclass(frozen=True)
class Span:
    """The characters of a reply from `start` up to, but not including, `end`. A short answer is one span.

    >>> Span.of("It is Lima.", 6, 10).text
    'Lima'

    Attributes:
        name: The task's name for this part, such as a JSON field's pointer.
        confidence: The probability that it is correct, once a head has scored it.
        correct: Its label, if it has one.
        likelihood: The joint probability of its tokens, once a backend has computed it.
    """

    start: int
    end: int
    text: str = ""
    name: str | None = None
    confidence: float | None = None
    correct: bool | None = None
    likelihood: float | None = None
    is_whole: ClassVar[bool] = False

    @classmethod
    def of(cls, reply: str, start: int, end: int, name: str | None = None) -> Self:
        """The span of `reply` between these offsets."""
        return cls(start, end, reply[start:end], name)

    @classmethod
    def of_column(cls, entry: Mapping[str, Any], reply: str) -> "Span":
        """The span of `reply` that an entry of the column `spans` describes."""
        start, end = entry["start"], entry["end"]
        return cls(start, end, reply[start:end], *map(entry.get, ("name", "confidence", "correct", "likelihood")))


class WholeSpan(Span):
    """The one span of a reply that is judged whole. It has all of the reply's tokens, and needs no offsets."""

    is_whole = True


def span_column(spans: Iterable[Span]) -> list[Row]:
    """Convert spans to the format of the column `spans`."""
    return [{key: v for key, v in vars(span).items() if key != "text" and v is not None} for span in spans]
