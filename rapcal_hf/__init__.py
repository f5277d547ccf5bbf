"""A calibrated probability for each answer of a language model."""

__version__ = "0.1.0"
