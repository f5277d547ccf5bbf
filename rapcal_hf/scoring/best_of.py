"""Best-of-N: drawing several replies to a question, choosing one, and its confidence after that choice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import median_high
from typing import TypeAlias

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.checks import check_count
from rapcal_hf.core.flags import outcome_of
from rapcal_hf.core.rows import Advance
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


class Candidates:
    """The scored replies to one question. What a task says of them is kept, since each new reply is another choice."""

    def __init__(self, task: Task, replies: Iterable[Row] = ()) -> None:
        self.task, self.replies = task, list(replies)
        self.spans = cache(lambda place: task.spans_in(self.replies[place]))
        self.agreement = cache(self._agreement)

    def scores(self) -> list[float]:
        """Each reply's confidence or, without a head, its likelihood. It is 0 for one that must not be chosen."""
        scores = [_score(self.task, reply) for reply in self.replies]
        if (valid := [place for place, score in enumerate(scores) if score]) and not self.spans(0)[0].is_whole:
            # Spans are judged on what they say and not on what is missing, so the reply that says least would win.
            usual = median_high(len(self.spans(place)) for place in valid)
            is_cut = [has_flag(reply, "truncated") for reply in self.replies]
            for place in valid[1:]:
                if 2 * len(self.spans(place)) < usual or (is_cut[place] and not is_cut[valid[0]]):
                    scores[place] = 0.0
        return scores

    def votes(self, order: Iterable[int]) -> dict[int, int]:
        """How many valid replies give each answer, by the position of the first in `order` that gives it."""
        votes: dict[int, int] = {}
        for place in filter(self.scores().__getitem__, order):
            first = next((other for other in votes if self._are_same(other, place)), place)
            votes[first] = votes.get(first, 0) + 1
        return votes

    def contradict(self, one: int, other: int) -> bool:
        return 0 in self.agreement(one, other) or 0 in self.agreement(other, one)

    def _are_same(self, one: int, other: int) -> bool:
        """It takes both directions, since all the spans of a part agree with the whole."""
        return set(self.agreement(one, other)) == {1} == set(self.agreement(other, one))

    def _agreement(self, one: int, other: int) -> Sequence[float | None]:
        reply, spans, theirs = self.replies[one], self.spans(one), self.replies[other]["prediction"]
        return [1.0] * len(spans) if reply["prediction"] == theirs else self.task.agree(reply, spans, theirs)


@dataclass(frozen=True)
class BestOf:
    """The first reply to a question is greedy, and the others are sampled.

    >>> replies = [{"prediction": "Cusco", "confidence": 0.5}, {"prediction": "Lima", "confidence": 0.75}]
    >>> BestOf(2).choose(Candidates(Task.named("short"), replies))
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

    def decodings(self, decoding: Decoding) -> list[Decoding]:
        """How the first reply is drawn, and how any others are."""
        if self.n == 1:
            return [decoding]
        return [replace(decoding, temperature=temperature_of(number, decoding.temperature)) for number in (0, 1)]

    def answer(self, rows: Table, decoding: Decoding, advance: Advance, *, task: Task, draw: Draw) -> list[Row]:
        """The best reply to each row that has none. They go a batch at a time, so that their prompts stay cached."""
        chosen: list[Row] = []
        for start in range(0, len(rows), decoding.batch_size):
            chosen += self._answer_batch(rows[start : start + decoding.batch_size], task, decoding, draw)
            advance(len(chosen) - start)
        return chosen

    def next_samples(self, drawn: Candidates) -> range:
        """The numbers of the replies to draw after these."""
        first, left = drawn.replies[0], range(len(drawn.replies), self.n)
        # A refusal is not sampled away, small talk has no better version, and of options the best is known.
        if outcome_of(first, _score_column(first)) != "answer" or first.get("choice_probs"):
            return range(0)
        # Its rivals may yet take a sure reply below the threshold.
        if self._is_sure(max(drawn.scores())) and self._is_sure(_score(drawn.task, self.choose(drawn)[1])):
            return range(0)
        return left if self.stop_at is None else left[:1]

    def choose(self, drawn: Candidates) -> tuple[int, Row]:
        """The position of the best reply, and its row. If none is valid, that is the first, with its flags."""
        scores = drawn.scores()
        votes = drawn.votes(sorted(range(len(scores)), key=lambda place: -scores[place]))

        def rank(place: int) -> tuple[bool, float]:
            odds = scores[place] / max(1 - scores[place], 1e-9)
            return self._is_sure(scores[place]), odds * votes[place] ** _VOTE_POWER

        # The head judges each reply alone. But of answers that exclude each other, at most one is right.
        exclusive = [best := max(votes, key=rank, default=0)]
        for place in votes:
            if all(drawn.contradict(other, place) for other in exclusive):
                exclusive.append(place)
        chosen = dict(drawn.replies[best])
        if outcome_of(chosen) == "answer":
            chosen["confidence"] = scores[best] / max(1, sum(scores[place] for place in exclusive))
        if outcome_of(chosen) == "answer" and not drawn.spans(best)[0].is_whole:
            chosen["spans"] = list(map(dict, chosen["spans"]))
            for index, span in enumerate(chosen["spans"]):  # Its rivals are those that contradict this very span.
                rivals = (scores[place] for place in exclusive[1:] if drawn.agreement(best, place)[index] == 0)
                span["confidence"] /= max(1, sum(rivals, scores[best]))
        if (own := chosen.pop("best_of", None)) is not None:
            keep_original(chosen, "best_of", own)
        return best, chosen | {"best_of": sum(not has_flag(reply, "failed") for reply in drawn.replies)}

    def _is_sure(self, score: float) -> bool:
        return self.stop_at is not None and score >= self.stop_at and score > 0

    def _answer_batch(self, rows: Table, task: Task, decoding: Decoding, draw: Draw) -> list[Row]:
        greedy, sampled = self.decodings(decoding)
        firsts = draw(rows, greedy)
        drawn = {i: Candidates(task, [firsts[i]]) for i, row in enumerate(rows) if row.get("prediction") is None}
        waiting = list(drawn)
        while wanted := [(index, number) for index in waiting for number in self.next_samples(drawn[index])]:
            asked = rows.select(index for index, _ in wanted)
            asked = asked.with_rows(as_sample(rows[index], number) for index, number in wanted)
            for (index, _), reply in zip(wanted, draw(asked, sampled), strict=True):
                own = {"sample": rows[index]["sample"]} if "sample" in rows[index] else {}
                drawn[index].replies.append(reply | own if own else without_columns(reply, ["sample"]))
            waiting = list(dict.fromkeys(index for index, _ in wanted))
        return [self.choose(drawn[index])[1] if index in drawn else first for index, first in enumerate(firsts)]


def temperature_of(number: int, asked: float | None) -> float:
    """For the reply of this number. The first is greedy."""
    return (asked or TEMPERATURE) if number else 0.0


def as_sample(row: Row, number: int) -> Row:
    """The row as its reply of this number is drawn. One that is a sample itself gets replies of its own."""
    return {**row, "sample": f"{row['sample']}.{number}" if row.get("sample") else number} if number else row


def _score_column(reply: Row) -> str:
    return "confidence" if "confidence" in reply else "likelihood"


def _score(task: Task, reply: Row) -> float:
    column = _score_column(reply)
    is_valid = outcome_of(reply, column) == "answer" and not (task.is_void(reply) or has_flag(reply, "empty"))
    return reply[column] if is_valid else 0.0
