"""A head that needs no model, such as `builtin:grounding`, as a teacher."""

import copy
from collections.abc import Sequence
from functools import cache

from rapcal_hf.core.passages import EMPTY_CONTEXT
from rapcal_hf.core.store import ERROR, Outcomes
from rapcal_hf.core.trace import Trace
from rapcal_hf.data import Row, Table
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.tasks import Task
from rapcal_hf.teachers.replies import as_judged
from rapcal_hf.teachers.teacher import Teacher, in_batches

# It judges any text against its context, so it serves the tasks that have no ready head of their own.
_FOR_ANY_TEXT = "builtin:grounding"
_BATCH_SIZE = 8
_ready_head = cache(CalibrationHead.from_pretrained)


class HeadTeacher(Teacher):
    """Its opinion of each of the student's spans is a head's confidence in it.

    Args:
        name: Shown in messages and the model card.
        head: A trained head with only readers. By default the ready head of the student's task.
    """

    def __init__(self, name: str, head: CalibrationHead | None = None) -> None:
        super().__init__(name)
        self._given = head

    def digest(self) -> str:
        return f"{self._head.digest()} {self.task.name}"

    def check(self, rows: Table, *, answered: bool = True) -> None:
        head, own = self._head, self.task.ready_head or _FOR_ANY_TEXT
        if head.config.task != self.task.name and Task.named(head.config.task).ready_head != own:
            raise InputError(
                f"The teacher `{self.name}` is a head for the task `{head.config.task}`, and this one is for "
                f"`{self.task.name}`. Give --task {head.config.task}, or the teacher {own}."
            )
        if rows and all(EMPTY_CONTEXT in head.flags(row, row.get("prediction") or "") for row in rows):
            raise InputError(
                f"No row of {rows.source} has a `context`, and the teacher `{self.name}` checks each reply against it."
            )
        if answered:
            rows.require("prediction", hint=f"The teacher `{self.name}` judges replies. Give --model, or add them.")

    def cost(self, rows: Table) -> str:
        return "about one pass of its encoder for each span"

    def asked(self, row: Row) -> object:
        columns = (*PROMPT_COLUMNS, *self.task.input_columns, "prediction", "spans")
        return [self.task.settings, *map(as_judged(row, self.task).get, columns)]

    def ask(self, rows: Table) -> Outcomes:
        return in_batches(rows, _BATCH_SIZE, lambda batch: list(map(self._outcome, batch)))

    def reply_confidence(self, support: Sequence[float]) -> float:
        return self._head.reply_confidence(support)

    @property
    def _head(self) -> CalibrationHead:
        """The head under the student's task, which has the schema."""
        head = copy.copy(self._given or _ready_head(self.task.ready_head or _FOR_ANY_TEXT))
        head.task = self.task
        return head

    def _outcome(self, row: Row) -> Row:
        head, reply = self._head, row["prediction"]
        if EMPTY_CONTEXT in head.flags(row, reply):
            return {ERROR: "it has no `context` to check the reply against."}
        trace = Trace.from_probabilities(reply, self.task.spans_in(row), [])
        return {"support": head.predict(head.features_of_traces([row], [trace])).tolist()}
