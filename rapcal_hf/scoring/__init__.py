"""Rows in, confidences out: from a head, a served head or a function."""

from rapcal_hf.core.scorer import Scorer

__all__ = ["Scorer"]
