"""What a head sees of a whole solution. Saved heads name these, so a definition never changes."""

from rapcal_hf.grading.arithmetic import calculations
from rapcal_hf.tasks.task import TraceStatistic

WORKING_STATISTICS = {
    "has_wrong_sum": TraceStatistic(lambda _, trace: [any(not step.holds for step in calculations(trace.text))]),
}
