"""The default grader: rules on words, numbers and dates that need no model."""

from rapcal_hf.grading.matching.decision import matches

__all__ = ["matches"]
