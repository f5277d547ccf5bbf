"""From logits to the statistics of a trace, and to the next token."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.trace import LOG_FLOOR
from rapcal_hf.errors import RapcalError
from rapcal_hf.tasks.task import TokenMask

# Logits that are processed together on a CPU, so that the temporaries stay in its cache.
_CPU_BLOCK = 2**17
# Finding the largest value is much faster than finding its place, so the place is sought in a stretch this long.
_STRETCH = 128
# Stands in for minus infinity, since 0 * inf is NaN. Its exponential is still a normal float32.
_LOWEST = -80.0


class Distributions:
    """The distribution of the next token at some positions, from their `logits`. Gradients pass through.

    >>> distributions = Distributions(torch.tensor([[0.2, 0.5, 0.3]]).log(), stop_ids=torch.tensor([0, 2]))
    >>> distributions.likeliest
    [1]
    >>> distributions.statistics([0], [2]).exp()  # The token, the entropy, the runner-up and the stop tokens.
    tensor([[0.3000, 2.8001, 0.3000, 0.5000]])
    """

    def __init__(self, logits: torch.Tensor, stop_ids: torch.Tensor) -> None:
        self.logits = logits
        blocks = logits.split(max(1, _CPU_BLOCK // logits.shape[1])) if logits.is_cpu else [logits]
        peaks, self._log_total, entropy = map(torch.cat, zip(*map(_summary, blocks), strict=True))
        self._top = peaks.amax(-1).detach()
        likeliest, runner_up = _top_two(logits, peaks)
        stops = (logits.index_select(1, stop_ids.to(logits.device)) - self._top[:, None]).clamp(min=_LOWEST)
        others = torch.stack([runner_up - self._top, stops.logsumexp(-1)], dim=1) - self._log_total[:, None]
        self._shared = torch.cat([entropy[:, None], others], dim=1).float()
        self.likeliest: list[int] = likeliest.tolist()

    def statistics(self, positions: Sequence[int], tokens: Sequence[int | None]) -> torch.Tensor:
        """The columns of `Trace.statistics` for each token at its position. None follows a reply's last token."""
        at, ids = (torch.tensor(ids, device=self.logits.device) for ids in (positions, [t or 0 for t in tokens]))
        own = (self.logits[at, ids] - self._top[at] - self._log_total[at]).float()
        own = own.masked_fill(torch.tensor([token is None for token in tokens], device=own.device), 0)
        return torch.cat([own[:, None], self._shared[at]], dim=1).clamp(min=LOG_FLOOR)

    def top(self, position: int, count: int) -> list[tuple[int, float]]:
        """The likeliest tokens at a position, with their log-probabilities."""
        logits, tokens = self.logits[position].float().topk(count)
        log_probs = (logits - self._top[position] - self._log_total[position]).clamp(min=LOG_FLOOR)
        return list(zip(tokens.tolist(), log_probs.tolist(), strict=True))


def _stretches(values: torch.Tensor, filler: float) -> torch.Tensor:
    """`values` with the vocabulary cut into stretches."""
    if spare := -values.shape[-1] % _STRETCH:
        values = torch.nn.functional.pad(values, (0, spare), value=filler)
    return values.unflatten(-1, (-1, _STRETCH))


def _summary(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The peak of each stretch; the logarithm of the softmax's denominator, less the top logit; and the entropy."""
    logits = logits.float()
    peaks = _stretches(logits, -torch.inf).amax(-1)
    shifted = (logits - peaks.amax(-1, keepdim=True).detach()).clamp(min=_LOWEST)
    weights = shifted.exp()
    total = weights.sum(-1)
    return peaks, total.log(), total.log() - (weights * shifted).sum(-1) / total


def _top_two(logits: torch.Tensor, peaks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The likeliest token (of equals the first, as in `generate`), and the second highest logit."""
    best = peaks.argmax(-1, keepdim=True)
    ids, size = best * _STRETCH + torch.arange(_STRETCH, device=best.device), logits.shape[1]
    stretch = logits.gather(1, ids.clamp(max=size - 1)).float().masked_fill(ids >= size, -torch.inf)
    place = stretch.argmax(-1, keepdim=True)
    others = torch.cat([peaks.scatter(1, best, -torch.inf), stretch.scatter(1, place, -torch.inf)], dim=1)
    return ids.gather(1, place)[:, 0], others.amax(-1)


class Sampler:
    """Chooses the tokens of one reply. Its samples depend on the row, not on the batch that it runs in.

    >>> logits = torch.tensor([0.1, 0.6, 0.3]).log()
    >>> Sampler(Decoding(), "a row", mask=lambda reply: torch.tensor([True, False, True]))(logits, [])
    2

    Args:
        decoding: Gives the temperature, `top_p` and the seed.
        row: Any text that tells this reply from the others with the same seed.
        mask: The tokens that may follow a reply so far.
    """

    def __init__(self, decoding: Decoding, row: str, mask: TokenMask | None = None) -> None:
        self._decoding, self._mask = decoding, mask
        self._seed = int(hashlib.sha256(f"{decoding.seed} {row}".encode()).hexdigest(), 16)

    def __call__(self, logits: torch.Tensor, reply: Sequence[int]) -> int:
        """The token that follows `reply`."""
        if self._mask and (allowed := self._mask(reply)) is not None:
            # A model's vocabulary is often padded beyond its tokenizer's.
            allowed = torch.nn.functional.pad(
                torch.as_tensor(allowed).to(logits.device), (0, len(logits) - len(allowed))
            )
            if not allowed.any():
                raise RapcalError(f"The task's constraint allows no token after the first {len(reply)}.")
            logits = logits.masked_fill(~allowed, -torch.inf)
        if not self._decoding.temperature:
            return int(logits.argmax())
        scale = min(1 / self._decoding.temperature, 1e30)
        probs = ((logits.float() - logits.amax()) * scale).softmax(-1)
        stretches = _stretches(_nucleus(probs, self._decoding.top_p), 0.0)
        # A race among the stretches, and one within the winner. A running total over the vocabulary would turn the
        # rounding that differs from batch to batch into another token about once in 200 draws.
        times = np.random.default_rng([self._seed, len(reply)]).standard_exponential(len(stretches) + _STRETCH)
        among, within = probs.new_tensor(times).split([len(stretches), _STRETCH])
        stretch = int((stretches.sum(-1) / among).argmax())
        return stretch * _STRETCH + int((stretches[stretch] / within).argmax())


def _nucleus(probs: torch.Tensor, top_p: float) -> torch.Tensor:
    """`probs` without the tokens that are less likely than all of those that first reach `top_p` together."""
    if top_p == 1:
        return probs
    # Tokens below this bound cannot make up the remainder between them, so they need no sorting.
    ranked = probs[~(probs < (1 - top_p) / len(probs))].sort(descending=True).values
    least = ranked[(ranked.cumsum(-1)[:-1] < top_p).sum()]
    return probs * (probs >= least)
