"""Self-consistency: agreement of sampled answers with the given one."""

import numpy as np
from tqdm.auto import tqdm

from rapcal_hf._checks import check_count
from rapcal_hf.baselines.protocol import Method
from rapcal_hf.baselines.reader import Reader
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader, question_text

_CHUNK_ROWS = 100
# Raise this when a seed gives other samples, so that a cache does not mix the two kinds.
_DRAWS_VERSION = 2


class SelfConsistency(Method):
    """The share of sampled answers that the default grader takes for the same as the prediction.

    Args:
        samples: How many answers are drawn for each question.
        temperature: The temperature that they are drawn at.
    """

    def __init__(self, samples: int = 10, temperature: float = 1.0) -> None:
        self.samples, self.temperature = samples, temperature

    def _fit(self, rows: Table, reader: Reader) -> None:
        check_count(self.samples, "samples")
        if not self.temperature > 0:
            raise InputError(f"temperature must be above 0, but it is {self.temperature}.")

    def _score(self, rows: Table, reader: Reader) -> list[float]:
        def draw(missing: Table) -> list[list[str]]:
            engine = reader.prompted(reader.model.prompt)
            starts = tqdm(range(0, len(missing), _CHUNK_ROWS), desc="Sampling", leave=False, delay=2)
            chunks = (missing[start : start + _CHUNK_ROWS] for start in starts)
            return [texts for chunk in chunks for texts in engine.sample(chunk, self.samples, self.temperature)]

        drawn = reader.per_row(rows, draw, type(self).__name__, _DRAWS_VERSION, self.samples, self.temperature)
        return [_agreement(row, samples) for row, samples in zip(rows, drawn, strict=True)]


def _agreement(row: Row, samples: list[str]) -> float:
    same, question, given = get_grader(), question_text(row), row["prediction"]
    return float(np.mean([same(text, [given], question) or same(given, [text], question) for text in samples]))
