"""A job: one row's state in the engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from rapcal_hf.backends.engine.attention import common_length
from rapcal_hf.backends.engine.distributions import Distributions, Draw, Sampler, sample
from rapcal_hf.backends.engine.memory import is_out_of_memory

# The most tokens that are compared to find a draft.
_MATCH = 4


class Writer(Protocol):
    """Decides what a reply says, and where it ends."""

    @property
    def sampler(self) -> Callable[[torch.Tensor, Sequence[int]], int] | None:
        """Chooses the token after a reply so far, from its logits. None takes the likeliest."""

    def finish(self, reply: list[int], token: int) -> list[int] | None:
        """None if `token` joins the reply. Else the reply ends, and these are the tokens to describe in its place."""


@dataclass(eq=False)
class Job:
    """A prompt, with a `reply` to read or a `writer` that adds to it.

    Attributes:
        writer: None once the reply is whole.
        on_done: Called with the job when it is done.
        draft: A guess at the next tokens, which a pass runs after the reply.
        statistics: So far, the rows of `Trace.statistics`.
        states: For each of those rows, the state `(layers, width)` that its distribution came from. So the first is
            the prompt's last, and the others are the reply's own.
        n_alternatives: How many top logprobs to record at each position.
        alternatives: For each row of `statistics`, those tokens with their log-probabilities.
        error: What the writer raised. It ends this job, and no other.
    """

    prompt: list[int]
    reply: list[int] = field(default_factory=list)
    writer: Writer | None = None
    on_done: Callable[["Job"], object] | None = None
    draft: list[int] = field(default_factory=list)
    statistics: list[NDArray[np.float32]] = field(default_factory=list)
    states: list[NDArray[np.float32]] = field(default_factory=list)
    error: Exception | None = None
    n_alternatives: int = 0
    alternatives: list[list[tuple[int, float]]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.prompt) + len(self.reply)

    @property
    def done(self) -> bool:
        return self.error is not None or (self.writer is None and len(self.statistics) > len(self.reply))

    @property
    def next_position(self) -> int:
        """The first position whose output is still needed."""
        return len(self.prompt) - 1 + len(self.statistics)

    def guess(self, most: int) -> None:
        """Draft at most `most` tokens: those that followed the last few tokens where these came before.

        >>> job = Job([1, 2, 3, 4, 9, 2, 7], reply=[1, 2])
        >>> job.guess(2)
        >>> job.draft
        [3, 4]
        """
        tokens = self.prompt + self.reply
        ends = [end for end in range(1, len(tokens)) if tokens[end - 1] == tokens[-1]] if most > 0 else []
        matches = [
            (common_length(tokens[max(0, end - _MATCH) : end][::-1], tokens[: -_MATCH - 1 : -1]), end) for end in ends
        ]
        length, end = max(matches, default=(-1, 0))
        # The longer the match, the further it tends to continue.
        self.draft = tokens[end : end + max(0, min(most, length + 1))]

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Have an error of its writer end this job, and no other."""
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.writer, self.error = None, error

    def write(self, token: int) -> None:
        """Add a token to the reply, or end it."""
        assert self.writer is not None
        whole = self.writer.finish(self.reply, token)
        if whole is None:
            self.reply.append(token)
        else:
            kept = common_length(self.reply, whole)
            del self.statistics[kept:], self.states[kept:], self.alternatives[kept:]
            self.writer, self.reply, self.draft = None, whole, []


def write_next(positions: Mapping[Job, int], logits: torch.Tensor, likeliest: Sequence[int]) -> None:
    """Have each job write one token from the logits at its position. All samples are drawn together."""
    draws: dict[Job, Draw] = {}
    for job, at in positions.items():
        assert job.writer is not None
        with job.failing_alone():
            if isinstance(sampler := job.writer.sampler, Sampler):
                draws[job] = sampler.draw(at, logits.shape[1], job.reply)
            else:
                job.write(sampler(logits[at], job.reply) if sampler else likeliest[at])
    for job, token in zip(draws, sample(logits, list(draws.values())), strict=True):
        with job.failing_alone():
            job.write(token)


def record(outputs: Mapping[Job, Sequence[int]], distributions: Distributions, states: torch.Tensor) -> None:
    """Give each job the outputs at its indices, which follow on from those that it has. Writers write from them."""
    passed = {job: (job.reply + job.draft, dict(enumerate(own, len(job.statistics)))) for job, own in outputs.items()}
    # A job writes again for as long as it follows its draft.
    while due := {
        job: steps[len(job.reply)]
        for job, (given, steps) in passed.items()
        if job.writer and len(job.reply) in steps and job.reply == given[: len(job.reply)]
    }:
        write_next(due, distributions.logits, distributions.likeliest)
    taken: list[tuple[Job, int, int | None]] = []
    for job, (given, steps) in passed.items():
        # An output holds only if the reply kept all the tokens that led up to it.
        last, following = common_length(given, job.reply), [*job.reply, None]
        taken += [(job, index, following[step]) for step, index in steps.items() if step <= last]
    if not taken:
        return
    jobs, at, tokens = zip(*taken, strict=True)
    statistics, states = distributions.statistics(at, tokens).cpu().numpy(), states.cpu().numpy()
    asked = [(index, job.n_alternatives) for job, index, _ in taken if job.n_alternatives]
    tops = iter(distributions.top(*zip(*asked, strict=True)) if asked else ())
    for job, index, row in zip(jobs, at, statistics, strict=True):
        job.statistics.append(row)
        # A copy, since a view would keep the states of the whole pass alive.
        job.states.append(states[index].copy())
        if job.n_alternatives:
            job.alternatives.append(next(tops))
