"""The task `reasoning`."""

from rapcal_hf.tasks.reasoning.task import WorkedSolution

__all__ = ["WorkedSolution"]
