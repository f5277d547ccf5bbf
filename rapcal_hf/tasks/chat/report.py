"""How the results of `chat` are reported."""

from collections.abc import Mapping

from rapcal_hf.data import Table
from rapcal_hf.evaluation.spans import first_scored_span
from rapcal_hf.tasks.report import TaskReport


class ChatReport(TaskReport):
    unit = "sentence"

    def match(self, rows: Table) -> int:
        return 0 if first_scored_span(rows) is None else 1

    def usage(self, settings: Mapping[str, object]) -> str:
        return (
            'answer = model.review("When does it open?", "At 9. Parking is free.", context="The shop opens at 9.")\n'
            "print(answer.confidence)  # that all of it is right; model.answer writes the reply too\n"
            "for span in answer.spans:\n"
            "    print(span.text, span.confidence)"
        )
