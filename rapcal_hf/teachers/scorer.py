"""Any other `Scorer` as a teacher."""

from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError
from rapcal_hf.teachers.outcomes import Outcomes, described, in_batches, support_outcome
from rapcal_hf.teachers.replies import as_judged, judged_spans
from rapcal_hf.teachers.teacher import Teacher

_ROWS_AT_ONCE = 64


class ScorerTeacher(Teacher):
    """Its opinions are a scorer's confidences. Unlike a function, it gets rows in batches, with no time limit."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(type(scorer).__name__)
        self._scorer = scorer

    def digest(self) -> str:
        return self._scorer.digest()

    def check(self, rows: Table, *, answered: bool = True) -> None:
        self._scorer.check(rows, answered=answered)

    def cost(self, rows: Table) -> str:
        return f"{len(rows):,} rows to score"

    def asked(self, row: Row) -> object:
        return as_judged(row, self.task)

    def ask(self, rows: Table) -> Outcomes:
        return in_batches(rows, _ROWS_AT_ONCE, self._scored)

    def _scored(self, rows: Table) -> list[Row]:
        try:
            scored = self._scorer.score_rows(rows.with_rows(as_judged(row, self.task) for row in rows))
        except Exception as error:
            raise InputError(f"it raised {described(error)}.") from error
        if len(scored) != len(rows):
            raise InputError(f"it returned {len(scored)} rows for {len(rows)}.")
        return list(map(self._outcome, rows, scored))

    def _outcome(self, row: Row, scored: Row) -> Row:
        # Fields that a reply leaves out may share their offsets, and differ by name.
        theirs = {(s["start"], s["end"], s.get("name")): s.get("confidence") for s in scored.get("spans") or ()}
        spans = judged_spans(row, self.task)
        own = [theirs.get((s.start, s.end, s.name), theirs.get((s.start, s.end, None))) for s in spans]
        return support_outcome(scored.get("confidence") if None in own else own, len(own))
