"""Best-of-N: drawing several replies to a question, choosing one, and its confidence after that choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.checks import check_count
from rapcal_hf.core.flags import outcome_of
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.data import Row, Table
from rapcal_hf.data.columns import keep_original
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import InputError
from rapcal_hf.tasks import Task

# Gives each of some rows a scored reply.
Draw: TypeAlias = Callable[[Table, Decoding], Sequence[Row]]
MAX_BEST_OF = 64
# For the samples, unless another is asked for.
TEMPERATURE = 0.8
# In the ranking, the odds of an answer are multiplied by this power of the number of replies that give it.
_VOTE_POWER = 0.5


@dataclass(frozen=True)
class BestOf:
    """The first reply to a question is greedy, and the others are sampled.

    >>> replies = [{"prediction": "Cusco", "confidence": 0.5}, {"prediction": "Lima", "confidence": 0.75}]
    >>> BestOf(2).choose(Task.named("short"), replies)
    (1, {'prediction': 'Lima', 'confidence': 0.6, 'best_of': 2})

    Attributes:
        n: The most replies to one question.
        stop_at: No more are drawn once the best has this confidence.
    """

    n: int
    stop_at: float | None = None

    def __post_init__(self) -> None:
        check_count(self.n, "best_of")
        if self.n > MAX_BEST_OF:
            raise InputError(f"best_of may be at most {MAX_BEST_OF}, but it is {self.n}.")

    @classmethod
    def of(cls, n: int, min_confidence: float | None, scored_by: str | None) -> "BestOf":
        """A threshold that names its head has a guarantee, which holds for the best of all `n` and not of fewer."""
        return cls(n, None if scored_by else min_confidence)

    def answer(self, rows: Table, task: Task, decoding: Decoding, draw: Draw, advance: Advance = silent) -> list[Row]:
        """The best reply to each row. They go a batch at a time, so that their prompts stay in the cache."""
        chosen: list[Row] = []
        for start in range(0, len(rows), decoding.batch_size):
            chosen += self._answer_batch(rows[start : start + decoding.batch_size], task, decoding, draw)
            advance(len(chosen) - start)
        return chosen

    def next_samples(self, task: Task, replies: Sequence[Row]) -> range:
        """The numbers of the replies to draw after these."""
        if not replies:
            return range(1)
        # A refusal is not sampled away, small talk has no better version, and of options the best is known.
        if outcome_of(replies[0], _score_column(replies[0])) != "answer" or replies[0].get("choice_probs"):
            return range(0)
        if self.stop_at is None:
            return range(len(replies), self.n)
        is_sure = any(self._is_sure(_score(task, reply)) for reply in replies)
        # Its rivals may yet take it below the threshold.
        is_sure = is_sure and self._is_sure(_score(task, self.choose(task, replies)[1]))
        return range(0) if is_sure else range(len(replies), self.n)[:1]

    def choose(self, task: Task, replies: Sequence[Row]) -> tuple[int, Row]:
        """The position of the best reply, and its row. If none is valid, that is the first, with its flags."""
        scores = [_score(task, reply) for reply in replies]
        votes = count_votes(task, replies, sorted(range(len(replies)), key=lambda place: -scores[place]))

        def rank(place: int) -> tuple[bool, float]:
            odds = scores[place] / max(1 - scores[place], 1e-9)
            return self._is_sure(scores[place]), odds * votes[place] ** _VOTE_POWER

        # The head judges each reply alone. But of answers that exclude each other, at most one is right.
        exclusive = [best := max(votes, key=rank, default=0)]
        for place in votes:
            if all(0 in _agreement(task, replies[other], replies[place]) for other in exclusive):
                exclusive.append(place)
        chosen = dict(replies[best])
        if outcome_of(chosen) == "answer":
            chosen["confidence"] = scores[best] / max(1, sum(scores[place] for place in exclusive))
        if chosen.get("best_of") is not None:
            keep_original(chosen, "best_of", chosen["best_of"])
        return best, chosen | {"best_of": len(replies)}

    def _is_sure(self, score: float) -> bool:
        return self.stop_at is not None and score >= self.stop_at and score > 0

    def _answer_batch(self, rows: Table, task: Task, decoding: Decoding, draw: Draw) -> list[Row]:
        drawn: list[list[Row]] = [[] for _ in rows]
        settings, sampled = replace(decoding, temperature=0.0), sampling(decoding)
        waiting = list(range(len(rows)))
        while wanted := [(index, number) for index in waiting for number in self.next_samples(task, drawn[index])]:
            asked = rows.select(index for index, _ in wanted)
            asked = asked.with_rows(as_sample(rows[index], number) for index, number in wanted)
            for (index, _), reply in zip(wanted, draw(asked, settings), strict=True):
                own = {"sample": rows[index]["sample"]} if "sample" in rows[index] else {}
                drawn[index].append(without_columns(reply, ["sample"]) | own)
            settings, waiting = sampled, list(dict.fromkeys(index for index, _ in wanted))
        return [self.choose(task, replies)[1] for replies in drawn]


def sampling(decoding: Decoding) -> Decoding:
    """How the replies after the first are drawn."""
    return replace(decoding, temperature=decoding.temperature or TEMPERATURE)


def as_sample(row: Row, number: int) -> Row:
    """The row as its reply of this number is drawn. One that is a sample itself gets replies of its own."""
    return {**row, "sample": f"{row['sample']}.{number}" if row.get("sample") else number} if number else row


def count_votes(task: Task, replies: Sequence[Row], order: Sequence[int]) -> dict[int, int]:
    """How many valid replies give each answer, by the position of the first in `order` that gives it."""
    votes: dict[int, int] = {}
    for place in (place for place in order if _score(task, replies[place])):
        same = (other for other in votes if set(_agreement(task, replies[other], replies[place])) == {1})
        first = next(same, place)
        votes[first] = votes.get(first, 0) + 1
    return votes


def _score_column(reply: Row) -> str:
    return "confidence" if "confidence" in reply else "likelihood"


def _score(task: Task, reply: Row) -> float:
    """Its confidence or, without a head, its likelihood. It is 0 for a reply that is no valid answer."""
    column = _score_column(reply)
    is_valid = outcome_of(reply, column) == "answer" and not (task.is_void(reply) or has_flag(reply, "empty"))
    return reply[column] if is_valid else 0.0


def _agreement(task: Task, reply: Row, other: Row) -> Sequence[float | None]:
    text, theirs = reply["prediction"], other["prediction"]
    return [1.0] if text == theirs else task.agree(reply, task.spans(reply, text), theirs)
