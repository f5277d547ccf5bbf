"""Experiments, their cache and their tables."""

from rapcal_hf.benchmark._run import run_benchmark

__all__ = ["run_benchmark"]
