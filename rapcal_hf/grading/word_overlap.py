"""Word overlap from 0 to 1: of a text with its passages, and of a prediction with one gold answer."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rapcal_hf.data.splits import AnyRow
from rapcal_hf.grading.text import fold, plain_tokens, split_words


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


def find_run(tokens: Sequence[str], run: Sequence[str]) -> list[int]:
    """Return each place at which `run` occurs in `tokens`, unbroken."""
    return [i for i, token in enumerate(tokens) if run and token == run[0] and tokens[i : i + len(run)] == run]


def exact_match(prediction: str, answer: str) -> float:
    """1 if the two are the same words."""
    gold = plain_tokens(answer)
    return float(bool(gold) and plain_tokens(prediction) == gold)


def containment(prediction: str, answer: str) -> float:
    """1 if the answer's words occur in the prediction, whole and in a row."""
    return float(bool(find_run(plain_tokens(prediction), plain_tokens(answer))))


def token_f1(prediction: str, answer: str) -> float:
    """The harmonic mean of word precision and word recall."""
    said, gold = plain_tokens(prediction), plain_tokens(answer)
    shared = (Counter(said) & Counter(gold)).total()
    return 2 * shared / (len(said) + len(gold)) if shared else 0.0


def rouge_l(prediction: str, answer: str) -> float:
    """The F1 of the longest common subsequence of words."""
    said, gold = plain_tokens(prediction), plain_tokens(answer)
    longest = [0] * (len(gold) + 1)
    for word in said:
        previous = longest.copy()
        for j, gold_word in enumerate(gold):
            longest[j + 1] = previous[j] + 1 if word == gold_word else max(previous[j + 1], longest[j])
    return 2 * longest[-1] / (len(said) + len(gold)) if longest[-1] else 0.0
