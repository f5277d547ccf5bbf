"""The least probability of a token."""

from rapcal_hf.data.completions import PROBABILITY_FLOOR

__all__ = ["PROBABILITY_FLOOR"]
