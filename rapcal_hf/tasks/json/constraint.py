"""Decoding under a JSON Schema, through llguidance."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from rapcal_hf.errors import InputError
from rapcal_hf.tasks.json.schemas import Schema
from rapcal_hf.tasks.task import TokenMask

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def json_constraint(schema: object, tokenizer: "PreTrainedTokenizerBase") -> TokenMask:
    """A token mask that keeps one reply within a schema, and ends it when the value is complete.

    The schema is whatever `Schema.of` takes. The grammar is compiled once for a schema and a tokenizer, and each
    reply gets a copy.

    Raises:
        InputError: If the schema is invalid or unsupported, or llguidance cannot read the tokenizer.
    """
    return _Mask(_matcher(Schema.of(schema).grammar, tokenizer).deep_copy())


class _Mask:
    """The mask of one reply. Each call must extend the tokens of the previous one."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher, self._read = matcher, 0

    def __call__(self, reply: Sequence[int]) -> NDArray[np.bool_]:
        self._matcher.consume_tokens(list(reply[self._read :]))
        self._read = len(reply)
        bits = np.frombuffer(self._matcher.compute_bitmask(), dtype=np.uint8)
        # After an error the matcher allows only the end, so the reply stops there and is flagged as invalid.
        return np.unpackbits(bits, bitorder="little").view(np.bool_)


@lru_cache(maxsize=64)
def _matcher(grammar: str, tokenizer: "PreTrainedTokenizerBase") -> LLMatcher:
    matcher = LLMatcher(_vocabulary(tokenizer), grammar, log_level=0)
    matcher.compute_bitmask()
    if matcher.is_error():
        raise InputError(f"The schema cannot be enforced with this tokenizer: {matcher.get_error()[:300]}")
    return matcher


@lru_cache(maxsize=4)
def _vocabulary(tokenizer: "PreTrainedTokenizerBase") -> LLTokenizer:
    from llguidance.hf import from_tokenizer  # It imports transformers.

    try:
        return from_tokenizer(tokenizer, slices=LLTokenizer.json_slices())
    except ValueError as error:
        raise InputError(f"A schema cannot be enforced with {type(tokenizer).__name__}: {error}") from error
