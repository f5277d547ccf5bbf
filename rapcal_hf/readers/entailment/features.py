"""The features of a claim that has been read against its evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rapcal_hf.grading.word_support import WordIndex
from rapcal_hf.readers.entailment.claims import Claim

STATISTICS = ("support_logit", "contradicted")


class Judged(NamedTuple):
    claim: Claim
    premise: str
    words: WordIndex
    verdict: np.ndarray | None
    assent: np.ndarray | None


def features_of(judged: Sequence[Judged], question: str) -> np.ndarray:
    found = np.array(
        [
            min((v for v in (j.verdict, j.assent) if v is not None), key=lambda v: v[0], default=[0, -6, -6])
            for j in judged
        ]
    )
    return np.column_stack([found[:, 0] - np.logaddexp(found[:, 1], found[:, 2]), np.exp(found[:, 2])])
