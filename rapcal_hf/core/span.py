"""A scored part of a reply."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from rapcal_hf.core.rows import Row


class Evidence(dict[str, int]):
    """A place in a row's passages: the dictionary `{passage, start, end}` of the column, with its `text`.

    >>> Evidence.of(["Tea is free.", "It opens at 9."], 1, 3, 13)
    Evidence(passage=1, start=3, end=13, text='opens at 9')
    """

    text = ""
    passage = property(lambda self: self["passage"], doc="Which passage, counting from 0.")
    start = property(lambda self: self["start"], doc="The offset of its first character in that passage.")
    end = property(lambda self: self["end"], doc="The offset after its last character.")

    @classmethod
    def of(cls, passages: Sequence[str], passage: int, start: int, end: int) -> Self:
        """The evidence between these offsets of one of `passages`."""
        evidence = cls(passage=passage, start=start, end=end)
        evidence.text = passages[passage][start:end]
        return evidence

    def __repr__(self) -> str:
        return f"Evidence({', '.join(f'{key}={value!r}' for key, value in {**self, 'text': self.text}.items())})"


def cited_texts(row: Row) -> list[str]:
    """The texts that `passage` counts: each passage of `context`, then each of `messages`, or else the question.

    >>> cited_texts({"context": "It costs $5.", "messages": [{"role": "user", "content": "How much?"}]})
    ['It costs $5.', 'How much?']
    """
    passages = [context] if isinstance(context := row.get("context"), str) else list(context or ())
    return [*passages, *(turn.get("content") or "" for turn in row.get("messages") or ())] or [
        row.get("question") or ""
    ]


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
        evidence: The places in the context that best support or contradict it, best first, if a reader looked.
        error: Why it is invalid, such as a value that breaks its schema.
    """

    start: int
    end: int
    text: str = ""
    name: str | None = None
    confidence: float | None = None
    correct: bool | None = None
    likelihood: float | None = None
    evidence: list[Evidence] | None = field(default=None, hash=False)
    error: str | None = None
    is_whole: ClassVar[bool] = False

    @classmethod
    def of(cls, reply: str, start: int, end: int, name: str | None = None) -> Self:
        """The span of `reply` between these offsets."""
        return cls(start, end, reply[start:end], name)

    @classmethod
    def of_column(cls, entry: Mapping[str, Any], reply: str) -> "Span":
        """The span of `reply` that an entry of the column `spans` describes."""
        start, end = entry["start"], entry["end"]
        known = {key: entry.get(key) for key in ("name", "confidence", "correct", "likelihood", "error")}
        return cls(start, end, reply[start:end], **known)


class WholeSpan(Span):
    """The one span of a reply that is judged whole. It has all of the reply's tokens, and needs no offsets."""

    is_whole = True


def span_column(spans: Iterable[Span]) -> list[Row]:
    """Convert spans to the format of the column `spans`."""
    entries = [{key: v for key, v in vars(span).items() if key != "text" and v is not None} for span in spans]
    return [{**e, "evidence": list(map(dict, e["evidence"]))} if "evidence" in e else e for e in entries]
