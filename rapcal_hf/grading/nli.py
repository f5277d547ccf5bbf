"""A grader that asks a natural-language-inference model whether a prediction implies a gold answer."""

import os
from collections.abc import Sequence

import numpy as np

from rapcal_hf.errors import InputError
from rapcal_hf.grading.encoder import Encoder
from rapcal_hf.grading.word_overlap import exact_match

DEFAULT_MODEL = "facebook/bart-large-mnli"


class NLIJudge:
    """Labels a prediction correct when "question, prediction" entails "question, gold answer" for some gold.

    Args:
        model: The id or folder of a sequence classifier with an `entailment` label.

    Raises:
        InputError: If the model cannot be loaded, or has no such label.
    """

    threshold = 0.5
    batch_size = 8

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        self.__name__ = f"nli:{model}"
        self._encoder = Encoder(model)

    def __call__(self, prediction: str, answers: Sequence[str], question: str = "") -> bool:
        """Say whether `prediction` is correct. An exact match is, without a call to the model."""
        gold = [answer for answer in dict.fromkeys(answers) if answer.strip()]
        if any(exact_match(prediction, answer) for answer in gold):
            return True
        batches = (gold[start : start + self.batch_size] for start in range(0, len(gold), self.batch_size))
        return any(max(self.entailment(prediction, batch, question)) >= self.threshold for batch in batches)

    def entailment(self, prediction: str, answers: Sequence[str], question: str = "") -> list[float]:
        """Return the probability that the prediction entails each gold answer."""
        lead = f"Question: {question} Answer: " if question else "Answer: "
        pairs = [(lead + prediction, lead + answer) for answer in answers]
        longest, limit = max((self._encoder.length(*pair) for pair in pairs), default=0), self._encoder.max_tokens
        if longest > limit:
            raise InputError(
                f"The question, prediction and gold answer make {longest} tokens, and the judge reads at most "
                f"{limit}. Shorten the prediction, or give this row's `correct` yourself."
            )
        return np.exp(self._encoder.log_probs(pairs)[:, 0]).tolist()
