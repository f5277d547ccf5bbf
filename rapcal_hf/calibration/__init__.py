"""Scores in, scores out: soft labels and the rank push."""

from rapcal_hf.calibration.binning import bin_accuracy_labels
from rapcal_hf.calibration.rank_push import rank_push_labels

__all__ = ["bin_accuracy_labels", "rank_push_labels"]
