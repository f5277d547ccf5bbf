"""The student's own sampled answers as a teacher."""

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.checks import check_count
from rapcal_hf.core.keys_v1 import reader_key
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.questions import numbered_repeats
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.teachers.answering import AnsweringTeacher
from rapcal_hf.teachers.outcomes import Outcomes

DEFAULT_SAMPLES = 5


class SamplesTeacher(AnsweringTeacher):
    """A vote among replies that are drawn from the model at a temperature of 1: self-consistency, paid for once.

    It has a model to draw from once it is prepared.

    Args:
        count: The replies for each question.
    """

    is_the_student = True

    def __init__(self, count: int = DEFAULT_SAMPLES) -> None:
        check_count(count, "the number of samples")
        super().__init__(f"samples:{count}")
        self._count = count

    def prepare(self, student: HeadScorer, decoding: Decoding) -> None:
        if student.reads_a_column:
            raise InputError(
                f"The teacher `{self.name}` draws answers from the model, so it needs --model. For a model behind "
                "an API, give its URL as the teacher, or another of its answers as `column:NAME`."
            )
        # A student that samples its own reply must not find that very draw among the votes.
        seed = decoding.seed + 1 if decoding.temperature else 0
        super().prepare(student, Decoding(temperature=1.0, seed=seed, batch_size=2 * decoding.batch_size))
        self._student = student

    def digest(self) -> str:
        return f"{self.name} {self._student.writer_digest()} {self.decoding.digest()}"

    def _key_v1(self) -> str:
        return f"{self.name} {reader_key(self._student)} {self.decoding.digest()}"

    def cost(self, rows: Table) -> str:
        return f"{self._count * len(rows):,} replies, written here"

    def ask(self, rows: Table) -> Outcomes:
        return self.by_passage(rows, -(-2 * self.decoding.batch_size // self._count), self._sampled)

    def _sampled(self, rows: Table) -> list[Row]:
        drawn = numbered_repeats(rows, self._count)
        texts = [reply["text"] for reply in self._student.replies(drawn, self.decoding)]
        return [{"replies": texts[start : start + self._count]} for start in range(0, len(texts), self._count)]
