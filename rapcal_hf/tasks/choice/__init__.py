"""The task `choice`."""

from rapcal_hf.tasks.choice.task import MultipleChoice

__all__ = ["MultipleChoice"]
