"""Grading, metrics with their intervals, and the curves behind the plots.

`rapcal_hf.evaluation.plots` and `rapcal_hf.evaluation.report` load matplotlib, so import them explicitly.
"""

from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.evaluation.curves import reliability_curve, risk_coverage_curve
from rapcal_hf.evaluation.intervals import bootstrap_intervals, paired_bootstrap
from rapcal_hf.evaluation.metrics import calibration_metrics, ece_noise_floor
from rapcal_hf.grading.graders import Grader, get_grader

__all__ = [
    "Grader",
    "bootstrap_intervals",
    "calibration_metrics",
    "ece_noise_floor",
    "final_answer",
    "get_grader",
    "paired_bootstrap",
    "reliability_curve",
    "risk_coverage_curve",
]
