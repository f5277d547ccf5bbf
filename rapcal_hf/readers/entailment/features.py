"""The features of a claim that has been read against its evidence. Saved heads name them, so they never change."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rapcal_hf.grading.word_support import WordIndex, read_words
from rapcal_hf.readers.entailment.search import spelt_plainly

STATISTICS = ("support_logit", "needs_no_verdict", "log_claimed", "log_unseen", "unread", "neutral_if_unread")
# An NLI model's log-odds are about twice too large.
LOGIT_SCALE = 0.5
# That of a span which quotes the context or claims nothing, and the highest of any.
_SURE = 4.0
# The encoder agrees with well-known facts whatever the premise. So a statement of this many words, of which the
# context has none, gets at most this logit. Small talk is spared.
_STATEMENT_WORDS, _UNRELATED = 3, -3.0
_PERSONAL = re.compile(r"(?i)\b(?:i|we|our|you|your|please|thanks|sorry|hope|wishes|regards)\b|[!?]")
_ENTAILED = np.array([0, -math.inf, -math.inf])


class Judged(NamedTuple):
    """What a span says, the share of the context that it was not read against, and the verdicts on its parts."""

    said: str
    unread: float
    verdicts: Sequence[np.ndarray]


def features_of(judged: Sequence[Judged], context: WordIndex, question: str) -> np.ndarray:
    """`(spans, STATISTICS)`, for the spans of one reply."""
    asked, features = WordIndex([spelt_plainly(question)]), []
    for said, unread, verdicts in judged:
        entailed, neutral, contradicted = min(verdicts, key=lambda own: own[0], default=_ENTAILED)
        logit = min(_SURE, LOGIT_SCALE * (entailed - np.logaddexp(neutral, contradicted)))
        support = context.support(read_words(spelt_plainly(said)))
        counts = len(support.content), len(asked.support(support.new).new)
        if len(support.new) == len(support.content) >= _STATEMENT_WORDS and not _PERSONAL.search(said):
            logit = min(logit, _UNRELATED)
        # Missing support may lie in a part that the search passed over. A contradiction has no such excuse.
        features.append([logit, not verdicts, *map(math.log1p, counts), unread, unread * math.exp(neutral)])
    return np.array(features, dtype=float)
