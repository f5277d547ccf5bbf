"""Rows in, confidences out: from a head, a served head or a function."""

from rapcal_hf.scoring.scorer import Scorer

__all__ = ["Scorer"]
