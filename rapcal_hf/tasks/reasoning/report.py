"""How the results of `reasoning` are reported."""

from collections.abc import Mapping

from rapcal_hf.data import Table
from rapcal_hf.evaluation.spans import first_scored_span
from rapcal_hf.tasks.report import TaskReport


class ReasoningReport(TaskReport):
    unit = "answer"

    def match(self, rows: Table) -> int:
        return 2 if (first_scored_span(rows) or {}).get("name") == "answer" else 0

    def usage(self, settings: Mapping[str, object]) -> str:
        return (
            'answer = model.answer("A box holds 6 eggs. How many eggs are in 4 boxes?")\n'
            "print(answer.final_answer, answer.confidence)"
        )
