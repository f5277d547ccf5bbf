"""The features of a claim that has been read against its evidence. Saved heads name them, so they never change."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rapcal_hf.grading.word_support import Support, Word, WordIndex, read_words
from rapcal_hf.readers.entailment.claims import Claim
from rapcal_hf.readers.entailment.search import spelt_plainly

# An NLI model's log-odds are about twice too large.
LOGIT_SCALE = 0.5
# That of a span which quotes the context or claims nothing, and the highest of any.
_SURE = 4.0


class Judged(NamedTuple):
    """A claim, the text that it was read against, and the log-probabilities of `LABELS` for each of its parts."""

    claim: Claim
    premise: str
    verdicts: Sequence[np.ndarray]


@dataclass(frozen=True)
class _Sentence:
    """`logit` and `contradicted` are those of its weakest part. `new` words are in neither context nor question."""

    logit: float
    contradicted: float
    support: Support
    new: Sequence[Word]
    unread: int

    @property
    def doubt(self) -> float:
        return 1 / (1 + math.exp(self.logit))


_FEATURES: dict[str, Callable[[_Sentence], float]] = {
    "support_logit": lambda s: s.logit,
    "contradicted": lambda s: s.contradicted,
}
STATISTICS = tuple(_FEATURES)


def features_of(judged: Sequence[Judged], context: WordIndex, question: str) -> np.ndarray:
    """`(spans, STATISTICS)`, for the spans of one reply."""
    asked = WordIndex([spelt_plainly(question)])
    sentences = [_sentence(one, context, asked) for one in judged]
    return np.array([[compute(sentence) for compute in _FEATURES.values()] for sentence in sentences], dtype=float)


def _sentence(judged: Judged, context: WordIndex, asked: WordIndex) -> _Sentence:
    words = read_words(spelt_plainly(judged.claim.said)) if judged.premise else []
    support, logit, contradicted = context.support(words), _SURE, 0.0
    if judged.verdicts:
        entailed, neutral, contradiction = min(judged.verdicts, key=lambda verdict: verdict[0])
        logit = min(_SURE, LOGIT_SCALE * (entailed - np.logaddexp(neutral, contradiction)))
        contradicted = math.exp(contradiction)
    unread = len(WordIndex([spelt_plainly(judged.premise)]).support(words).new) - len(support.new)
    return _Sentence(logit, contradicted, support, asked.support(support.new).new, max(0, unread))
