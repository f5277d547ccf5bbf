"""How much of a text is in its passages: the baseline that any check of grounding must beat."""

from collections.abc import Iterable

from rapcal_hf.data.splits import AnyRow
from rapcal_hf.grading.text import fold, split_words


def passages_of(row: AnyRow) -> list[str]:
    """Return a row's `context` as a list of texts."""
    context = row.get("context") or []
    return [context] if isinstance(context, str) else list(context)


def earlier_turns(row: AnyRow) -> list[AnyRow]:
    """Return the turns before a conversation's last question, where a log may have its passages."""
    turns = list(row.get("messages") or ())
    return turns[: max((index for index, turn in enumerate(turns) if turn["role"] == "user"), default=0)]


def words_of(text: str) -> list[str]:
    """Return a text's words without case or accents. In a script without spaces, each character is one."""
    return split_words(fold(text))


def word_overlap(texts: Iterable[str], passages: Iterable[str]) -> list[float]:
    """Return the fraction of each text's words that the passages have. A text without words adds nothing, and gets 1.

    >>> word_overlap(["It opens at 9.", "Parking is free."], ["The café opens at 9. It is small."])
    [1.0, 0.3333333333333333]
    """
    known = {word for passage in passages for word in words_of(passage)}
    return [sum(word in known for word in words) / len(words) if words else 1.0 for words in map(words_of, texts)]
