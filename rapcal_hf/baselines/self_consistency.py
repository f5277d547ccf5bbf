"""Self-consistency: agreement of sampled answers with the given one."""

import numpy as np

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.baselines.protocol import Method
from rapcal_hf.core.checks import check_count
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader, question_text


class SelfConsistency(Method):
    """The fraction of sampled answers that match the prediction, according to the default grader.

    A row whose samples are all empty counts in `failures_`.

    Args:
        samples: How many answers are sampled for each question.
        temperature: The sampling temperature.
    """

    def __init__(self, samples: int = 10, temperature: float = 1.0) -> None:
        self.samples, self.temperature = samples, temperature

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        check_count(self.samples, "samples")
        if not self.temperature > 0:
            raise InputError(f"temperature must be above 0, but it is {self.temperature}.")

    def _score(self, rows: Table, backend: CachingBackend) -> list[float | None]:
        sampled = backend.sample(rows, self.samples, Decoding(temperature=self.temperature))
        return [_agreement(row, samples) if any(samples) else None for row, samples in zip(rows, sampled, strict=True)]


def _agreement(row: Row, samples: list[str]) -> float:
    same, question, given = get_grader(), question_text(row), row["prediction"]
    return float(np.mean([same(text, [given], question) or same(given, [text], question) for text in samples]))
