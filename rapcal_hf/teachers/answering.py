"""The base of the teachers that answer each question themselves."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.data import Row, Table
from rapcal_hf.data.labels import without_labels
from rapcal_hf.data.table import without_columns
from rapcal_hf.grading.graders import question_text
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.teachers.outcomes import Outcomes, in_batches
from rapcal_hf.teachers.replies import judged_spans
from rapcal_hf.teachers.teacher import Opinion, Teacher

# All that a backend reads of a row once the task has shown it.
_PROMPTED_COLUMNS = ("question", "context", "messages", "choices", "schema")


class AnsweringTeacher(Teacher):
    """Its opinion of a span is the share of its own replies that agree with it, as the task understands agreement.

    It never sees the student's reply. An outcome holds its `replies`, and perhaps its `sureness`.
    """

    def check(self, rows: Table, *, answered: bool = True) -> None:
        shown = self.task.shown_rows(self.questions(rows))
        shown.require("question", hint=f"The teacher `{self.name}` answers each question itself.")
        if answered:
            rows.require("prediction", hint=f"The teacher `{self.name}` compares it with its own answer.")

    def asked(self, row: Row) -> object:
        return [self.task.name, *map(self.task.shown(self._question(row)).get, _PROMPTED_COLUMNS)]

    def opinion(self, row: Row, outcome: Row) -> Opinion:
        spans = judged_spans(row, self.task)
        votes = [self.task.agree(row, spans, reply) for reply in outcome["replies"]]
        return Opinion(np.mean(votes, axis=0).tolist(), self._worth(row, outcome.get("sureness")))

    def questions(self, rows: Table) -> Table:
        """The rows without their labels and replies, and with the student's `choices` or `schema`."""
        return rows.with_rows(map(self._question, rows))

    def prompt_of(self, student: HeadScorer) -> PromptConfig:
        """The student's prompt. Whether that model has a chat template says nothing of this one."""
        usual = self.task.prompt
        return replace(student.head.config.prompt or usual, use_chat_template=usual.use_chat_template)

    def by_passage(self, rows: Table, size: int, answer: Callable[[Table], Sequence[Row]]) -> Outcomes:
        """Have the questions answered in batches. Those that share a passage go together, so that it is read once."""
        order = sorted(range(len(rows)), key=lambda index: str(rows[index].get("context") or ""))
        for position, outcome in in_batches(self.questions(rows.select(order)), size, answer):
            yield order[position], outcome

    def _worth(self, row: Row, sureness: float | None) -> float:
        """Two models often share a wrong guess, and above all an echo of the question."""
        # Sureness is of a whole reply. That of a long one is near 0, and says nothing of any one span.
        if sureness is None or self.task.lists_spans:
            return 1.0
        restates = self.task.text_statistics.get("restates_question")
        is_echo = restates is not None and restates(question_text(row), final_answer(row["prediction"]))
        # Otherwise a root, because a likelihood is shared among the ways of wording one answer.
        return sureness ** (3 if is_echo else 1 / 3)

    def _question(self, row: Row) -> Row:
        bare = without_columns(self.task.unanswered(without_labels(row)), ["sample"])
        return bare | {name: value for name, value in self.task.settings.items() if bare.get(name) is None}
