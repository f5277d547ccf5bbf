"""The part of some long passages that is likeliest to support a claim."""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence

from rapcal_hf.grading.sentences import sentence_bounds
from rapcal_hf.grading.word_overlap import words_of

# A longer sentence, or a text without full stops, is cut.
_PIECE_CHARACTERS = 300
# The weight that a word keeps once a chosen sentence has it.
_REPEAT_WEIGHT = 0.2


class Windows:
    """The sentences of a row's passages, from which each claim gets a window of its own.

    A claim often joins facts that lie far apart, so a window need not be one stretch of the text.

    >>> windows = Windows(["It opened in 1990. Tea is free. The owner is Ann."], lambda text: len(text.split()))
    >>> windows.best_for("Ann opened it.", size=8)
    'It opened in 1990. The owner is Ann.'

    Args:
        passages: In their order.
        length_of: The length of a text, in the units of a window's size.
    """

    def __init__(self, passages: Sequence[str], length_of: Callable[[str], int]) -> None:
        sentences = [passage[start:end] for passage in passages for start, end in sentence_bounds(passage)]
        self._pieces = [piece for text in sentences for piece in textwrap.wrap(text, _PIECE_CHARACTERS)]
        self._lengths = list(map(length_of, self._pieces))
        self._words = [set(words_of(piece)) for piece in self._pieces]
        counts = Counter(word for words in self._words for word in words)
        self._rarity = {word: math.log1p(len(self._pieces) / count) for word, count in counts.items()}

    def best_for(self, claim: str, size: int) -> str:
        """The sentences that together have most of the claim's rare words and fit in `size`, in their own order."""
        weights = {word: self._rarity[word] for word in words_of(claim) if word in self._rarity}
        chosen: list[int] = []

        def gain(index: int) -> tuple[float, bool]:
            # The sentence before a chosen one may say who "she" is.
            return math.fsum(weights[word] for word in weights.keys() & self._words[index]), index + 1 in chosen

        left = list(range(len(self._pieces)))
        while left:
            chosen.append(best := max(left, key=gain))
            size -= self._lengths[best]
            weights |= {word: weights[word] * _REPEAT_WEIGHT for word in weights.keys() & self._words[best]}
            left = [index for index in left if index != best and self._lengths[index] <= size]
        return " ".join(self._pieces[index] for index in sorted(chosen))
