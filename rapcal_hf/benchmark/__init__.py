"""Experiments, their cache and their tables."""
