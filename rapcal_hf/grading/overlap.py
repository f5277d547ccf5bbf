"""The classic measures of how well a prediction matches one gold answer, each from 0 to 1."""

from collections import Counter
from collections.abc import Sequence

from rapcal_hf.grading.text import plain_tokens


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
