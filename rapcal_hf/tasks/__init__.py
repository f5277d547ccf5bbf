"""What is asked of a model and what is judged in its reply: one folder per task."""

from rapcal_hf.core.span import Span
from rapcal_hf.tasks.options import OptionTask
from rapcal_hf.tasks.report import TaskReport
from rapcal_hf.tasks.task import Task, TraceStatistic

__all__ = ["OptionTask", "Span", "Task", "TaskReport", "TraceStatistic"]
