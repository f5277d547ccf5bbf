"""One reply, with its token statistics and hidden states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rapcal_hf.core.span import Span

# The columns of `Trace.statistics`, in natural logarithms: the token's probability, the entropy of its
# distribution, the second highest probability there, and the total probability of the tokens that end a reply.
LOG_PROB, ENTROPY, RUNNER_UP, STOP = range(4)
N_STATISTICS = 4
# The probability of a token without a logprob and of an empty answer. A head treats anything lower as this.
PROBABILITY_FLOOR = 1e-12
LOG_FLOOR = math.log(PROBABILITY_FLOOR)
# The columns of a table that can stand in for a model. The last gives readers the text of the reply and no more.
PROBABILITY_COLUMNS = ("top_probs", "token_probs", "raw_confidence")
TRACE_COLUMNS = (*PROBABILITY_COLUMNS, "prediction")


@dataclass(frozen=True)
class Trace:
    """A reply, its spans, and the model's token statistics and hidden states while it generated or read them.

    Attributes:
        text: The reply, as it goes in `prediction`.
        spans: Its scored parts.
        statistics: `(tokens + 1, 4)`. Row j describes the distribution that token j came from, and the last row
            the one after the reply. A column that the backend does not provide is zero.
        offsets: `(tokens, 2)`, where each token starts and ends in `text`. Without them a span has every token.
        states: `(spans, layers, width)`, the mean hidden state of each span's tokens, if the backend has states.
        flags: The backend's flags, such as `truncated`.
        error: Why there is no reply, for a row whose request failed.
        contrast: The `statistics` of the same tokens under the task's `contrast` of the row, if there is one.
    """

    text: str
    spans: Sequence[Span]
    statistics: NDArray[np.floating]
    offsets: NDArray[np.integer] | None = None
    states: NDArray[np.floating] | None = None
    flags: tuple[str, ...] = ()
    error: str | None = None
    contrast: NDArray[np.floating] | None = None

    @classmethod
    def from_probabilities(
        cls,
        text: str,
        spans: Sequence[Span],
        token_probs: Sequence[float],
        offsets: NDArray[np.integer] | None = None,
        flags: Sequence[str] = (),
    ) -> "Trace":
        """The trace of a reply of which only each token's probability is known.

        >>> round(Trace.from_probabilities("Lima", [Span(0, 4)], [0.5, 0.8]).likelihood, 6)
        0.4
        """
        statistics = np.zeros((len(token_probs) + 1, N_STATISTICS))
        statistics[:-1, LOG_PROB] = np.log(np.maximum(token_probs, PROBABILITY_FLOOR))
        return cls(text, spans, statistics, offsets, flags=tuple(flags))

    @classmethod
    def failed(cls, error: str) -> "Trace":
        """The trace of a request that failed."""
        return cls("", (), np.zeros((1, N_STATISTICS)), flags=("failed",), error=error)

    @property
    def token_probs(self) -> list[float]:
        return np.exp(self.log_probs, dtype=float).tolist()

    @property
    def log_probs(self) -> NDArray[np.floating]:
        """Each token's log-probability."""
        return self.statistics[:-1, LOG_PROB]

    @property
    def entropies(self) -> NDArray[np.floating]:
        """The entropy of the distribution that each token came from."""
        return self.statistics[:-1, ENTROPY]

    @property
    def likelihood(self) -> float:
        """The joint probability of the tokens. An empty reply gets the floor, not the empty product."""
        return _joint(self.log_probs)

    def likelihood_of(self, span: Span) -> float:
        """The joint probability of a span's tokens."""
        return _joint(self.log_probs[self.tokens_of(span)])

    def tokens_of(self, span: Span) -> range:
        """The positions of a span's tokens."""
        if self.offsets is None or span.is_whole:
            return range(len(self.statistics) - 1)
        return tokens_within(self.offsets, span)


def _joint(log_probs: NDArray[np.floating]) -> float:
    return math.exp(log_probs.sum(dtype=float)) if len(log_probs) else PROBABILITY_FLOOR


def tokens_within(offsets: NDArray[np.integer], span: Span) -> range:
    """The tokens that share a character with `span`, and those without characters that lead up to one of its own.

    A span without characters marks where something was left out, and gets the token that stands there instead.

    >>> tokens_within(np.array([[0, 2], [2, 5], [5, 10]]), Span(3, 7))
    range(1, 3)
    """
    starts, ends = offsets.T
    inside = np.flatnonzero((starts < max(span.end, span.start + 1)) & ((ends > span.start) | (starts >= span.start)))
    first = int(inside[0]) if len(inside) else int(np.searchsorted(starts, span.start))
    return range(first, first + len(inside))
