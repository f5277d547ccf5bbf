"""What a head sees of a field beside its own tokens. Saved heads name these, so a definition never changes.

None of them knows a field by its name, so a head carries over to a schema that it has not seen.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from rapcal_hf.data import Row
from rapcal_hf.evaluation.word_overlap import passages_of, words_of
from rapcal_hf.grading.numerals import plain_numerals
from rapcal_hf.tasks.json_fields import Field, read_reply
from rapcal_hf.tasks.schemas import Schema
from rapcal_hf.tasks.task import TraceStatistic

if TYPE_CHECKING:
    from rapcal_hf.heads.trace import Trace


def _words(value: object) -> tuple[str, ...]:
    return tuple(words_of(plain_numerals(str(value))))


class _Evidence:
    """The fields of one reply, beside the text that they were taken from."""

    def __init__(self, text: str, reply: str, schema: str) -> None:
        self.fields, self.words = read_reply(reply, Schema.of(schema)).fields, _words(text)
        self._joined = f" {' '.join(self.words)} "

    def quotes(self, value: object) -> bool:
        words = _words(value)
        return bool(words) and f" {' '.join(words)} " in self._joined


_evidence = lru_cache(maxsize=16)(_Evidence)


def _of_each_field(compute: Callable[[Field, _Evidence], float]) -> TraceStatistic:
    def for_trace(row: Row, trace: "Trace") -> list[float]:
        turns = [turn.get("content") or "" for turn in row.get("messages") or () if turn["role"] in ("user", "tool")]
        evidence = _evidence("\n".join([*passages_of(row), *turns]), trace.text, row["schema"])
        return [compute(field, evidence) for field in evidence.fields] or [0.0]

    return TraceStatistic(for_trace)


FIELD_STATISTICS = {
    "is_blank": _of_each_field(lambda field, _: field.is_blank),
    "is_quoted": _of_each_field(lambda field, evidence: evidence.quotes(field.value)),
}
