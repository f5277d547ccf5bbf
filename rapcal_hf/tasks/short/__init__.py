"""The task `short`."""

from rapcal_hf.tasks.short.task import ShortAnswer

__all__ = ["ShortAnswer"]
