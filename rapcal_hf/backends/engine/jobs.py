"""A job: one row's state in the engine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from rapcal_hf.backends.engine.attention import common_length
from rapcal_hf.backends.engine.distributions import Distributions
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

    def write(self, logits: torch.Tensor, likeliest: int) -> None:
        """Add a token to the reply, or end it."""
        assert self.writer is not None
        try:
            token = self.writer.sampler(logits, self.reply) if self.writer.sampler else likeliest
            whole = self.writer.finish(self.reply, token)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.writer, self.error = None, error
            return
        if whole is None:
            self.reply.append(token)
        else:
            kept = common_length(self.reply, whole)
            del self.statistics[kept:], self.states[kept:], self.alternatives[kept:]
            self.writer, self.reply, self.draft = None, whole, []


def record(outputs: Iterable[tuple[Job, Sequence[int]]], distributions: Distributions, states: torch.Tensor) -> None:
    """Give each job the outputs at its indices, which follow on from those that it has. Writers write from them."""
    taken: list[tuple[Job, int, int | None]] = []
    for job, indices in outputs:
        given, steps = job.reply + job.draft, list(enumerate(indices, len(job.statistics)))
        for step, index in steps:
            if job.writer and job.reply == given[:step]:
                job.write(distributions.logits[index], distributions.likeliest[index])
        # An output holds only if the reply kept all the tokens that led up to it.
        last, following = common_length(given, job.reply), [*job.reply, None]
        taken += [(job, index, following[step]) for step, index in steps if step <= last]
    if not taken:
        return
    jobs, at, tokens = zip(*taken, strict=True)
    statistics, states = distributions.statistics(at, tokens).cpu().numpy(), states.cpu().numpy()
    for job, index, row in zip(jobs, at, statistics, strict=True):
        job.statistics.append(row)
        # A copy, since a view would keep the states of the whole pass alive.
        job.states.append(states[index].copy())
        if job.n_alternatives:
            job.alternatives.append(distributions.top(index, job.n_alternatives))
