"""Where a reply's tokens lie in its text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def token_offsets(
    tokenizer: "PreTrainedTokenizerBase", tokens: Sequence[int], start: int, end: int
) -> NDArray[np.int64]:
    """`(tokens, 2)` for tokens that spell the characters from `start` to `end`, perhaps after a space.

    A character that takes several tokens belongs to the last of them.
    """
    prefixes = [list(tokens[:count]) for count in range(len(tokens) + 1)]
    texts = tokenizer.batch_decode(prefixes, clean_up_tokenization_spaces=False)
    lengths = np.array([len(text.rstrip("\ufffd")) for text in texts[:-1]] + [len(texts[-1])])
    bounds = np.maximum.accumulate(lengths - lengths[-1] + end).clip(start, end)
    return np.stack([bounds[:-1], bounds[1:]], axis=1)
