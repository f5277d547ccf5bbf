"""Another model in this process as a teacher."""

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.core.keys_v1 import reader_key, scorer_key
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.teachers.answering import AnsweringTeacher
from rapcal_hf.teachers.outcomes import Outcomes


class ModelTeacher(AnsweringTeacher):
    """A model answers by itself, greedily. Its sureness is its head's confidence, or without one its likelihood.

    Args:
        scorer: The model. A plain backbone is prompted as the student is, and a head keeps its own prompt.
        name: What it was loaded by.
    """

    def __init__(self, scorer: HeadScorer, name: str) -> None:
        super().__init__(name)
        if scorer.reads_a_column:
            raise InputError(f"The head {name} has no backbone to answer with, so it is no teacher. Use --source.")
        self._given = self._scorer = scorer

    def prepare(self, student: HeadScorer, decoding: Decoding) -> None:
        super().prepare(student, Decoding(batch_size=decoding.batch_size))
        own = self._given
        if own.head.is_trained and own.task.name != student.task.name:
            raise InputError(
                f"The teacher `{self.name}` is a head for the task `{own.task.name}`, and this one is for "
                f"`{student.task.name}`. Give its backbone as the teacher."
            )
        if not own.head.is_trained:
            # A new head and backend, so that the model which was given stays as it is.
            backend, prompt = own.backend, self.prompt_of(student)
            if isinstance(backend, LocalBackend):
                backend = LocalBackend(backend.backbone, backend.tokenizer, prompt)
            config = HeadConfig.for_backend(backend.name, backend.provides, self.task.name, prompt=prompt)
            self._scorer = head_scorer(CalibrationHead(config), backend)

    def digest(self) -> str:
        if self._given.head.is_trained:
            return self._given.digest()
        return f"{self._given.model.backbone_digest()} {self._scorer.writer_digest()}"

    def _key_v1(self) -> str:
        return f"{scorer_key(self._given)} {reader_key(self._scorer)}"

    def cost(self, rows: Table) -> str:
        return f"{len(rows):,} replies, written here"

    def ask(self, rows: Table) -> Outcomes:
        return self.by_passage(rows, 2 * self.decoding.batch_size, self._answered)

    def _answered(self, rows: Table) -> list[Row]:
        answers = self._scorer.answers(rows, self._scorer.replies(rows, self.decoding))
        return [{"replies": [answer.text], "sureness": answer.confidence} for answer in answers]
