"""`calibration_metrics` as a module of the `evaluate` library: `evaluate.load(METRIC_PATH)`.

`evaluate` copies this file and reads its imports as text, so each must be absolute and on a line of its own.
"""

import datasets
import evaluate

from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.evaluation.metrics import Metrics

__all__ = ["METRIC_PATH", "Calibration"]

METRIC_PATH = __file__

_INPUTS = """
Args:
    predictions: Each answer's confidence, in [0, 1].
    references: Whether each answer is correct: booleans, or 0 and 1.
    n_bins: The number of equal-width bins for ECE.

Returns:
    `n`, and as fractions `accuracy`, `mean_confidence`, `ece`, `brier`, `auroc` (None with one class) and `aurc`.
"""


class Calibration(evaluate.Metric):
    """How well confidences match, and rank, the correctness of answers.

    >>> Calibration(keep_in_memory=True).compute(predictions=[1.0, 0.5], references=[True, False])["brier"]
    0.125
    """

    def _info(self) -> evaluate.MetricInfo:
        # Inputs are cast silently, so a narrower type would round a confidence or turn 0.9 into "wrong".
        column = datasets.Value("float64")
        return evaluate.MetricInfo(
            description="Expected calibration error, Brier score and AUROC of confidences.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": column, "references": column}),
        )

    def _compute(self, predictions: list[float], references: list[float], n_bins: int = 10) -> Metrics:
        return calibration_metrics(predictions, references, n_bins)
