"""What is asked of a model and what is judged in its reply: one folder a task."""

from rapcal_hf.core.span import Span
from rapcal_hf.tasks.task import Task, TraceStatistic

__all__ = ["Span", "Task", "TraceStatistic"]
