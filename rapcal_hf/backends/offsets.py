"""Where a reply's tokens lie in its text."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def token_offsets(
    tokenizer: "PreTrainedTokenizerBase", tokens: Sequence[int], start: int, end: int
) -> NDArray[np.int64]:
    """`(tokens, 2)` for tokens that spell the characters from `start` to `end`, possibly after a space.

    A character that takes several tokens belongs to the last of them.
    """
    decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    # Each token is decoded after the last whole piece only, so the work is linear. Alone it may lose its space.
    lengths, earlier, settled, known = [0], 0, 0, 0
    for count in range(1, len(tokens) + 1):
        text = decode(tokens[earlier:count])
        is_whole = len(text) > known and (count == len(tokens) or not text.endswith("\ufffd"))
        lengths.append(lengths[-1] + (len(text) - known) * is_whole)
        if is_whole:
            earlier, settled = settled, count
            known = len(decode(tokens[earlier:settled]))
    bounds = (np.array(lengths) - lengths[-1] + end).clip(start, end)
    return np.stack([bounds[:-1], bounds[1:]], axis=1)
