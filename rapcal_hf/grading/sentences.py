"""Cut a reply into the parts that are judged one by one: sentences, rows of a table, and blocks of code."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from sentencex import get_sentence_boundaries

# A block of code that was cut off has no closing fence.
_CODE = r"(?P<fence>`{3,}|~{3,})[^`\n]*\n(?s:.*?)(?:^[ \t]*(?P=fence)[`~]*[ \t\r]*$|\Z)"
_FORMULA = r"\$\$[^$]+\$\$[ \t\r]*$"
_TABLE_ROW = r"\|.*"
_MARKER = r"(?:(?:[-*+•>]|#{1,6}|\d{1,3}[.)]|[a-z]\))[ \t]+)*"
# A line that goes on in lower case, after one that ends in a word or a comma, was only wrapped.
_PROSE = r".*(?:(?:(?<=[\w,])|(?<=[\w,][ \r]))\n(?=[a-z][^.)]).*)*"
_BLOCK = re.compile(rf"^[ \t]*(?:{_CODE}|{_FORMULA}|{_TABLE_ROW}|{_MARKER}(?P<prose>{_PROSE}))", re.MULTILINE)
# The library cuts "**Done.** Next" right after the full stop.
_CLOSING_MARKUP = re.compile(r"(?<=\S)[*_`~]+(?=\s)")
# Each becomes one plain space, which keeps the offsets. The library would cut at a line break, panics at a space of
# several bytes before a full stop, and cannot take a surrogate.
_UNREADABLE = re.compile(r"[^\S ]|[\ud800-\udfff]")


def sentence_bounds(text: str) -> list[tuple[int, int]]:
    r"""Where each part starts and ends, in characters and without the space around it.

    A list's marker goes with its item. A line with no letter or digit, such as a table's rule, is left out.

    >>> text = "Two steps:\n1. Boil it. Wait 2.5 min.\n---\n北京很大。上海也是。"
    >>> [text[start:end] for start, end in sentence_bounds(text)]
    ['Two steps:', '1. Boil it.', 'Wait 2.5 min.', '北京很大。', '上海也是。']
    """
    bounds = []
    for block in _BLOCK.finditer(text):
        later = _later_starts(block["prose"], block.start("prose")) if block["prose"] else ()
        for start, end in pairwise([block.start(), *later, block.end()]):
            part = text[start:end]
            if _has_words(part):
                bounds.append((end - len(part.lstrip()), start + len(part.rstrip())))
    return bounds


def _later_starts(prose: str, offset: int) -> Iterator[int]:
    """Where the sentences after the first begin. A piece without words, such as an emoji, stays with a neighbour."""
    found = get_sentence_boundaries("en", _UNREADABLE.sub(" ", prose))
    for sentence in [sentence for sentence in found if _has_words(sentence["text"])][1:]:
        closing = _CLOSING_MARKUP.match(prose, start := sentence["start_index"])
        start = closing.end() if closing else start
        while unicodedata.category(prose[start]).startswith("M"):
            start += 1
        yield offset + start


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))
