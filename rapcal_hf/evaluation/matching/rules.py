"""A second import path for `rapcal_hf.grading.matching`."""

from rapcal_hf.grading.matching import matches

__all__ = ["matches"]
