"""Find the pieces of the passages that are likeliest to support or contradict a claim."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from text_to_num import alpha2digit

from rapcal_hf.grading.word_support import Word, WordIndex, read_words
from rapcal_hf.readers.entailment.pieces import Piece, pieces_of

# The weight that a word keeps once a chosen piece has it, and that of a word around the claim or in a heading.
_REPEAT_WEIGHT, _HINT_WEIGHT, _HEADING_WEIGHT = 0.15, 0.25, 0.5
# In characters. A premise is filled to the first, and grows to the second only for words that it still lacks.
_USUAL_SIZE, _LARGEST_SIZE = 320, 620
_LEANS_BACK = re.compile(r"(?i)\W*(?:it|its|they|their|he|his|she|her|this|these|that|those|otherwise)\b")


def words_in(text: str) -> list[Word]:
    """The words of a text, with numbers in digits."""
    return read_words(alpha2digit(text.encode(errors="replace").decode(), "en"))


def _stems(text: str) -> list[str]:
    return list(dict.fromkeys(word.stem for word in words_in(text) if word.has_content))


class Search:
    """An index of a row's passages. A claim often joins facts that lie far apart, so pieces are chosen one by one.

    >>> search = Search(["It opened in 1990. Tea is free. The owner is Ann Lee."])
    >>> [search.pieces[index].text for index, _ in search.find("Ann Lee opened it.")]
    ['The owner is Ann Lee.', 'It opened in 1990.', 'Tea is free.']
    """

    def __init__(self, passages: Sequence[str]) -> None:
        self.pieces = pieces_of(passages)
        self._holders: dict[str, dict[int, float]] = defaultdict(dict)
        self._stems: list[dict[str, float]] = []
        for index, piece in enumerate(self.pieces):
            stems = dict.fromkeys(_stems(piece.heading), _HEADING_WEIGHT) | dict.fromkeys(_stems(piece.text), 1.0)
            self._stems.append(stems)
            # Of two pieces with the same words, the shorter says it more directly.
            for stem, weight in stems.items():
                self._holders[stem][index] = weight / (1 + len(stems) / 60)
        self.words = WordIndex(
            [alpha2digit(self.premise(range(len(self.pieces))).encode(errors="replace").decode(), "en")]
        )

    def find(self, claim: str, hint: str = "") -> list[tuple[int, float]]:
        """The pieces that together have most of the claim's rare words, best first, each with what it added.

        The words of `hint`, such as the question's, count for less.
        """
        weights = {stem: _HINT_WEIGHT * self._rarity(stem) for stem in _stems(hint) if stem in self._holders}
        lacking = {stem for stem in _stems(claim) if stem in self._holders}
        weights |= {stem: self._rarity(stem) for stem in sorted(lacking)}
        chosen: dict[int, float] = {}
        size = 0
        while len(chosen) < len(self.pieces):
            gains = self._gains(weights, chosen)
            best = max(gains, key=lambda index: (gains[index], -index))
            size += len(self.pieces[best].text)
            is_needed = not lacking.isdisjoint(self._stems[best])
            if chosen and size > (_LARGEST_SIZE if is_needed else _USUAL_SIZE):
                break
            chosen[best] = gains[best]
            lacking -= self._stems[best].keys()
            weights |= {stem: weights[stem] * _REPEAT_WEIGHT for stem in weights if stem in self._stems[best]}
        return list(chosen.items())

    def premise(self, indices: Sequence[int]) -> str:
        """These pieces as one text, in the order of the passages."""
        pieces: list[Piece] = [self.pieces[index] for index in sorted(indices)]
        runs = groupby(pieces, key=lambda piece: piece.heading)
        return " ".join(f"{f'{heading}: ' if heading else ''}{' '.join(p.text for p in run)}" for heading, run in runs)

    def _rarity(self, stem: str) -> float:
        return math.log1p(len(self.pieces) / len(self._holders[stem]))

    def _gains(self, weights: dict[str, float], chosen: dict[int, float]) -> dict[int, float]:
        gains: dict[int, float] = Counter({next(i for i in range(len(self.pieces)) if i not in chosen): 0.0})
        for stem, weight in weights.items():
            for index, share in self._holders[stem].items():
                gains[index] += weight * share
        # The sentence before may say who "she" is, and the one after may hold an exception.
        for index, gain in chosen.items():
            for neighbour in (index - 1, index + 1):
                if 0 <= neighbour < len(self.pieces):
                    is_linked = _LEANS_BACK.match(self.pieces[max(index, neighbour)].text)
                    gains[neighbour] += gain * (0.15 if is_linked else 0.03)
        return {index: gain for index, gain in gains.items() if index not in chosen}
