"""The features of a JSON field. Saved heads name them, so a definition never changes.

None depends on a particular field name, so a head transfers to schemas that it has not seen.
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from rapcal_hf.core.field import Field
from rapcal_hf.data import Row
from rapcal_hf.grading.numerals import plain_numerals
from rapcal_hf.grading.word_overlap import passages_of, words_of
from rapcal_hf.tasks.json.fields import read_reply
from rapcal_hf.tasks.task import TraceStatistic

if TYPE_CHECKING:
    from rapcal_hf.core.trace import Trace

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Words that share a prefix of this length match, such as "friends" and "friendly".
_STEM = 5
_LEAST_PROBABILITY = 3e-4


def _words(value: object) -> list[str]:
    return words_of(plain_numerals(str(value)))


def _stems(*texts: object) -> set[str]:
    return {word[:_STEM] for text in texts for word in _words(_CAMEL_HUMP.sub(" ", str(text))) if len(word) > 2}


def _said(field: Field) -> list[str]:
    """The words that a field could have taken from the text."""
    return [] if field.is_blank or isinstance(field.value, bool) else _words(field.value)


class _Evidence:
    """The fields of one reply, and the text that they were extracted from."""

    def __init__(self, text: str, reply: str, schema: str) -> None:
        from rapcal_hf.tasks.json.schemas import Schema

        self.fields, words = read_reply(reply, Schema.of(schema)).fields, _words(text)
        self._joined, self._known, self._stems = f" {' '.join(words)} ", set(words), _stems(text)
        self._uses = Counter(word for field in self.fields for word in set(_said(field)))

    def quotes(self, field: Field) -> bool:
        """Whether the text contains the field's words consecutively."""
        return self._has(_said(field))

    def overlap(self, field: Field) -> float:
        said = _said(field)
        return sum(word in self._known for word in said) / max(1, len(said))

    def has_other_option(self, field: Field) -> bool:
        return any(self._has(_words(option)) for option in field.rules.get("enum", ()) if option != field.value)

    def names(self, field: Field) -> float:
        """The share of the words of the field's name that are in the text."""
        name = _stems(*field.path[-1:])
        return len(name & self._stems) / max(1, len(name))

    def shares_words(self, field: Field) -> bool:
        """A model that has nothing to put in a field often repeats another."""
        return any(self._uses[word] > 1 for word in _said(field))

    def _has(self, words: list[str]) -> bool:
        return bool(words) and f" {' '.join(words)} " in self._joined


_evidence_in = lru_cache(maxsize=16)(_Evidence)


def _evidence(row: Row, trace: "Trace") -> _Evidence:
    turns = [turn.get("content") or "" for turn in row.get("messages") or () if turn["role"] in ("user", "tool")]
    return _evidence_in("\n".join([*passages_of(row), *turns]), trace.text, row["schema"])


def _of_each(compute: Callable[[_Evidence, Field], float]) -> TraceStatistic:
    """A reply that does not parse has no field, and one span."""

    def for_trace(row: Row, trace: "Trace") -> list[float]:
        evidence = _evidence(row, trace)
        return [compute(evidence, field) for field in evidence.fields] or [0.0]

    return TraceStatistic(for_trace)


def _echoes_schema(_: _Evidence, field: Field) -> bool:
    return not _stems(*_said(field)).isdisjoint(_stems(*field.path[-1:], field.rules.get("description", "")))


def _blank_log_prob(row: Row, trace: "Trace") -> list[float]:
    """A confident token that skips a field is weaker evidence than a confident value, so it is a separate feature."""
    pairs = zip(_evidence(row, trace).fields, trace.spans, strict=False)
    return [
        math.log(max(trace.likelihood_of(span), _LEAST_PROBABILITY)) * field.is_blank for field, span in pairs
    ] or [0.0]


FIELD_STATISTICS = {
    "is_boolean": _of_each(lambda _, field: isinstance(field.value, bool)),
    "is_number": _of_each(lambda _, field: type(field.value) in (int, float)),
    "is_quoted": _of_each(_Evidence.quotes),
    "is_quoted_option": _of_each(lambda text, field: "enum" in field.rules and text.quotes(field)),
    "word_overlap": _of_each(_Evidence.overlap),
    "shares_words": _of_each(_Evidence.shares_words),
    "echoes_schema": _of_each(_echoes_schema),
    "other_option_in_text": _of_each(_Evidence.has_other_option),
    "name_in_text": _of_each(lambda text, field: text.names(field) * (not field.is_blank)),
    "is_blank": _of_each(lambda _, field: field.is_blank),
    "blank_name_in_text": _of_each(lambda text, field: text.names(field) * field.is_blank),
    "blank_log_prob": TraceStatistic(_blank_log_prob),
}
