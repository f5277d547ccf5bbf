"""Self-consistency: agreement of sampled answers with the given one."""

import zlib
from functools import partial
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from rapcal_hf.baselines.protocol import Method
from rapcal_hf.baselines.reader import Reader
from rapcal_hf.data import Row, Table
from rapcal_hf.evaluation.grading import get_grader, question_text
from rapcal_hf.modeling.engine import Engine


class SelfConsistency(Method):
    """The share of sampled answers that the default grader takes for the same as the prediction.

    Args:
        samples: How many answers are drawn for each question.
        temperature: The temperature that they are drawn at.
    """

    def __init__(self, samples: int = 10, temperature: float = 1.0) -> None:
        self.samples, self.temperature = samples, temperature

    def _score(self, rows: Table, reader: Reader) -> list[float]:
        def draw(missing: Table) -> list[list[str]]:
            engine = reader.prompted(reader.model.prompt)
            return [self._draw(engine, row) for row in tqdm(missing, desc="Sampling", leave=False, delay=2)]

        drawn = reader.per_row(rows, draw, type(self).__name__, self.samples, self.temperature)
        return [_agreement(row, samples) for row, samples in zip(rows, drawn, strict=True)]

    def _draw(self, engine: Engine, row: Row) -> list[str]:
        # Seeded by the question, so that a row's samples do not depend on the other rows.
        generator = torch.Generator().manual_seed(zlib.crc32(question_text(row).encode(errors="replace")))
        plain = engine.backbone.get_base_model() if hasattr(engine.backbone, "peft_config") else engine.backbone
        with plain.register_forward_hook(partial(perturb_logits, generator, self.temperature)):
            return engine.answer([row] * self.samples).texts


def perturb_logits(generator: torch.Generator, temperature: float, _: Any, __: Any, output: Any) -> None:
    """Add Gumbel noise, after which the likeliest token is an exact sample: greedy decoding then samples."""
    noise = -torch.empty(output.logits.shape).exponential_(generator=generator).log()
    output.logits = output.logits.float() / temperature + noise.to(output.logits.device)


def _agreement(row: Row, samples: list[str]) -> float:
    same, question, given = get_grader(), question_text(row), row["prediction"]
    return float(np.mean([same(text, [given], question) or same(given, [text], question) for text in samples]))
