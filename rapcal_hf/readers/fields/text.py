"""An index of a row's passages, in which the place of a value is found."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rapcal_hf.grading.language import language_of
from rapcal_hf.grading.text import UNSPACED, fold
from rapcal_hf.grading.word_support import read_words
from rapcal_hf.readers.entailment.search import Search
from rapcal_hf.readers.fields.mentions import NUMBER, mentions_in, names_of, typed_parts, units_of
from rapcal_hf.readers.fields.symbols import CURRENCY_SIGNS, has_word_for_symbol, with_symbols

TEXT = "text"
_TOKEN = re.compile(
    rf"[{UNSPACED}{CURRENCY_SIGNS}]|\d+(?:\.\d+)?|(?:[^\W\d_{UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+"
)
_ID = re.compile(r"[A-SU-Za-z]-?$")  # The T is that of a time in ISO form.


class Place(NamedTuple):
    """Characters of `Text.text`, and the type of what they hold."""

    start: int
    end: int
    kind: str = TEXT

    def overlaps(self, other: "Place") -> bool:
        return self.start < other.end and other.start < self.end


def stems_of(text: str) -> set[str]:
    """The content words of a text, without their endings."""
    return {word.stem for word in read_words(text) if word.has_content}


class Text:
    """The pieces of some passages, one on each line.

    >>> text = Text(["Paid 1.200,50 € on 3 May 2025. Ref. ab-12"])
    >>> [[text.at(place) for place in text.find(value)] for value in (1200.5, "2025-05-03", "EUR", "AB 12", 1)]
    [['1.200,50'], ['3 May 2025'], ['€'], ['ab-12'], []]
    """

    def __init__(self, passages: Sequence[str]) -> None:
        self.search = Search(passages)
        self.pieces = self.search.pieces
        self.text = "\n".join(piece.text for piece in self.pieces)
        self._starts = list(accumulate((len(piece.text) + 1 for piece in self.pieces), initial=0))
        self.language = language_of(self.text)
        self._mentions = mentions_in(self.text, self.language)
        self.stems = [stems_of(self.search.premise([line])) for line in range(len(self.pieces))]
        # Without case, spaces or punctuation, "(415) 555-0132" is 4155550132.
        self._tokens = list(_TOKEN.finditer(self.text))
        folded = [fold(token[0]) for token in self._tokens]
        self._squeezed = "".join(folded)
        self._token_at = {offset: index for index, offset in enumerate(accumulate(map(len, folded), initial=0))}

    def at(self, place: Place) -> str:
        return " ".join(self.text[place.start : place.end].split())

    def lines_of(self, place: Place) -> range:
        """The indices of the pieces that hold it."""
        return range(bisect_right(self._starts, place.start) - 1, bisect_left(self._starts, place.end))

    def lines_around(self, place: Place) -> range:
        """The same, with the line before if the place has its own to itself: that holds its label."""
        lines = self.lines_of(place)
        is_alone = lines.start > 0 and not any(map(str.isalnum, "".join(self.around(place))))
        return range(lines.start - is_alone, lines.stop)

    def has_words(self, place: Place) -> bool:
        return any(map(str.isalnum, self.at(place)))

    def around(self, place: Place) -> tuple[str, str]:
        """What its lines have before it and after it."""
        lines = self.lines_of(place)
        return self.text[self._starts[lines.start] : place.start], self.text[place.end : self._starts[lines.stop] - 1]

    def premise(self, lines: Iterable[int]) -> str:
        """These pieces as one text, for a model to read."""
        return self.window(lines)[0]

    def window(self, lines: Iterable[int]) -> tuple[str, np.ndarray]:
        """The same, with each character's offset in `text`, or -1 for those of a heading or an added full stop."""
        said, offsets = "", []
        for line in sorted(set(lines)):
            own, whole = self.pieces[line].text, self.search.premise([line])
            ending = ". " if own[-1:].isalnum() else " "
            said += whole + ending
            offsets += [-1] * (len(whole) - len(own)) + list(range(self._starts[line], self._starts[line + 1] - 1))
            offsets += [-1] * len(ending)
        return said.rstrip(), np.array(offsets, dtype=int)

    def find(self, value: object) -> list[Place]:
        """Each place that has the value: by its type, or else in the same letters, or else by the name of its code."""
        if value is None or isinstance(value, bool):
            return []
        if parts := typed_parts(value):
            *dates, last = ([Place(*own[:3]) for own in self._mentions if own.agrees_with(part)] for part in parts)
            if isinstance(value, str) and (units := units_of(value.strip(), *parts[0][:2])):
                last = [place for place in last if units & (units_of(self.text, *place[:2]) or units)]
            if (all(dates) and last) or parts[0].kind != NUMBER or not isinstance(value, str):
                return last if all(dates) else []
        names = [str(value), *names_of(str(value), self.language.code)]
        found = next(filter(None, map(self._written, names)), [])
        # Digits may be an id in groups, but not a number that was just ruled out.
        numbers = [own for own in self._mentions if own.kind == NUMBER] if parts else []
        return [at for at in found if not any(own.start <= at.start and at.end <= own.end for own in numbers)]

    def has_other_symbols(self, value: str) -> bool:
        """Whether it has the value's letters with other symbols, as "A-" has those of "A+"."""
        differing = (place for place in self._spelled(value) if not with_symbols(value, self.text, *place[:2]))
        return any(not has_word_for_symbol(self.text, *place[:2]) for place in differing)

    def typed(self, kind: str, lines: Iterable[int]) -> list[Place]:
        """The numbers, dates or times in these lines. The digits of an id, a date or a time are no number here."""
        bounds = (self._starts[line : line + 2] for line in lines)
        cuts = ([bisect_left(self._mentions, (offset,)) for offset in both] for both in bounds)
        places = [Place(*mention[:3]) for first, stop in cuts for mention in self._mentions[first:stop]]
        moments = [place for place in places if place.kind not in (NUMBER, kind)]
        whole = (place for place in places if not _ID.search(self.text, max(place.start - 2, 0), place.start))
        return [place for place in whole if place.kind == kind and not any(map(place.overlaps, moments))]

    def _written(self, name: str) -> list[Place]:
        return [Place(*own) for place in self._spelled(name) if (own := with_symbols(name, self.text, *place[:2]))]

    def _spelled(self, name: str) -> Iterator[Place]:
        sought, start = "".join(map(fold, _TOKEN.findall(name))), -1
        while sought and (start := self._squeezed.find(sought, start + 1)) >= 0:
            if start in self._token_at and start + len(sought) in self._token_at:
                first, last = (
                    self._tokens[self._token_at[start]],
                    self._tokens[self._token_at[start + len(sought)] - 1],
                )
                # "US" is not "us", and "no" is too common to be Norway's language.
                if not (name.isupper() and len(name) <= 3 and first[0].islower()):
                    yield Place(first.start(), last.end())
