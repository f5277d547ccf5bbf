"""What every teacher does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.keys import Key
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import RapcalError
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.task import DEFAULT_TASK
from rapcal_hf.teachers.outcomes import ERROR, Outcomes
from rapcal_hf.teachers.replies import with_support


class TeacherError(RapcalError):
    """A teacher failed on too many rows."""


class Opinion(NamedTuple):
    """What a teacher thinks of one reply.

    Attributes:
        support: How far it bears out each span, from 0 to 1.
        worth: Below 1 where the teacher was only guessing.
    """

    support: Sequence[float]
    worth: float = 1.0

    @property
    def face_value(self) -> list[float]:
        """The confidences of a teacher that is taken as it is."""
        return [self.worth * value for value in self.support]


class Teacher(ABC):
    """A `Scorer` that runs only in training, so that it may be slow or paid.

    Its work has two steps. `ask` is the costly one, and each row's outcome is kept. `opinion` makes numbers of an
    outcome. Any other `Scorer` can teach too.

    Attributes:
        name: What messages and the head's card call it. It holds no secret.
        task: That of the head which it teaches.
        is_free: Whether asking again is quicker than keeping its outcomes.
        is_the_student: Whether its opinions say nothing of another model's replies.
        is_lasting: Whether `digest` covers enough for its outcomes to be kept after a run has finished.
        is_remote: Whether the rows that it is asked about leave this machine.
        knows_level: Whether the mean of its opinions estimates the accuracy. If not, a source's mean stands in.
    """

    atc_threshold: float | None = None
    is_free, is_the_student, is_lasting = False, False, True
    is_remote, knows_level = False, True

    def __init__(self, name: str) -> None:
        self.name, self.task, self.decoding = name, Task.named(DEFAULT_TASK), Decoding()

    def prepare(self, student: HeadScorer, decoding: Decoding) -> None:
        """Learn whom it teaches, and how that model's replies are written."""
        self.task, self.decoding = student.task, decoding

    @abstractmethod
    def digest(self) -> str:
        """A key for the journal, of all that shapes an outcome besides what is `asked`."""

    def key(self) -> Key:
        """What its outcomes are stored under."""
        return Key("opinions", self.digest(), self._key_v1())

    def _key_v1(self) -> str:
        return self.digest()

    @abstractmethod
    def check(self, rows: Table, *, answered: bool = True) -> None:
        """Raise `InputError` if it cannot judge the rows. Unless `answered`, their predictions are still to come."""

    @abstractmethod
    def cost(self, rows: Table) -> str:
        """In words, what asking about these rows takes. Their predictions may be still to come."""

    @abstractmethod
    def asked(self, row: Row) -> object:
        """All of a row that its outcome depends on. Rows that are alike in this are asked about once."""

    @abstractmethod
    def ask(self, rows: Table) -> Outcomes:
        """Yield each row's outcome as it comes: JSON values, or under `error` why there is none."""

    def opinion(self, row: Row, outcome: Row) -> Opinion:
        """What an outcome says of the row's spans."""
        return Opinion(outcome["support"])

    def score_rows(self, rows: Table, advance: Advance = silent) -> list[Row]:
        """The rows with its opinion, as it is, for their confidence. Nothing is kept, and any failure is raised."""
        scored = {}
        for position, outcome in self.ask(rows):
            if ERROR in outcome:
                raise TeacherError(f"{rows.where(position)}: the teacher `{self.name}` failed: {outcome[ERROR]}")
            scored[position] = with_support(
                rows[position], self.task, self.opinion(rows[position], outcome).face_value
            )
            advance(1)
        return [scored[position] for position in range(len(rows))]
