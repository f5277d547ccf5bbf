"""From logits to the statistics of a trace, and to the next token."""

import hashlib
import math
from collections.abc import Sequence
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.trace import LOG_FLOOR
from rapcal_hf.errors import RapcalError
from rapcal_hf.tasks.task import TokenMask

# Logits that are processed together: on a CPU so that the temporaries stay in its cache, elsewhere to bound them.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**19, 2**24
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
        # Autograd would keep the temporaries of every block.
        recomputed = partial(checkpoint, _summary, use_reentrant=False, preserve_rng_state=False)
        summary = recomputed if logits.requires_grad else _summary
        blocks = logits.split(_block_rows(logits))
        peaks, self._log_total, entropy = map(torch.cat, zip(*map(summary, blocks), strict=True))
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

    def top(self, positions: Sequence[int], counts: Sequence[int]) -> list[list[tuple[int, float]]]:
        """So many of the likeliest tokens at each position, with their log-probabilities."""
        found = [self.logits[at].float().topk(count) for at, count in zip(positions, counts, strict=True)]
        own = [best.values - self._top[at] - self._log_total[at] for at, best in zip(positions, found, strict=True)]
        tokens, log_probs = torch.cat([best.indices for best in found]), torch.cat(own).clamp(min=LOG_FLOOR)
        pairs = zip(tokens.tolist(), log_probs.tolist(), strict=True)
        return [list(islice(pairs, count)) for count in counts]


def _block_rows(logits: torch.Tensor) -> int:
    return max(1, (_CPU_BLOCK if logits.is_cpu else _ACCELERATOR_BLOCK) // logits.shape[1])


def _stretches(values: torch.Tensor, filler: float) -> torch.Tensor:
    """`values` with the vocabulary cut into stretches."""
    if spare := -values.shape[-1] % _STRETCH:
        values = pad(values, (0, spare), value=filler)
    return values.unflatten(-1, (-1, _STRETCH))


def _summary(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The peak of each stretch; the logarithm of the softmax's denominator, less the top logit; and the entropy."""
    logits = logits.float()
    peaks = _stretches(logits, -torch.inf).amax(-1)
    # In base 2, since `exp` takes three times as long on some processors.
    bits = (logits - peaks.amax(-1, keepdim=True).detach()).clamp_(min=_LOWEST).mul_(1 / math.log(2))
    weights = bits.exp2()
    total = weights.sum(-1)
    return peaks, total.log(), total.log() - math.log(2) * (weights * bits).sum(-1) / total


def _top_two(logits: torch.Tensor, peaks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The likeliest token (of equals the first, as in `generate`), and the second highest logit."""
    best = peaks.argmax(-1, keepdim=True)
    ids, size = best * _STRETCH + torch.arange(_STRETCH, device=best.device), logits.shape[1]
    stretch = logits.gather(1, ids.clamp(max=size - 1)).float().masked_fill(ids >= size, -torch.inf)
    place = stretch.argmax(-1, keepdim=True)
    others = torch.cat([peaks.scatter(1, best, -torch.inf), stretch.scatter(1, place, -torch.inf)], dim=1)
    return ids.gather(1, place)[:, 0], others.amax(-1)


class Draw(NamedTuple):
    """A token to choose from the logits at `position`, among the `allowed` ones if there is a constraint."""

    temperature: float
    top_p: float
    position: int
    allowed: torch.Tensor | None
    seed: list[int]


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
        return sample(logits[None], [self.draw(0, len(logits), reply)])[0]

    def draw(self, position: int, vocabulary: int, reply: Sequence[int]) -> Draw:
        """What `sample` needs to choose the token that follows `reply`."""
        allowed = None
        if self._mask and (given := self._mask(reply)) is not None:
            # A model's vocabulary is often padded beyond its tokenizer's.
            allowed = pad(torch.as_tensor(given).to("cpu", torch.bool), (0, vocabulary - len(given)))
            if not allowed.numpy().any():
                raise RapcalError(f"The task's constraint allows no token after the first {len(reply)}.")
        return Draw(self._decoding.temperature, self._decoding.top_p, position, allowed, [self._seed, len(reply)])


def sample(logits: torch.Tensor, draws: Sequence[Draw]) -> list[int]:
    """The token of each draw. Those with the same settings are made together, a block at a time."""
    order, tokens = sorted(range(len(draws)), key=lambda place: draws[place][:3]), []
    for _, alike in groupby(map(draws.__getitem__, order), key=lambda draw: draw[:2]):
        while block := list(islice(alike, _block_rows(logits))):
            tokens.append(_sample_block(logits, block))
    return [token for _, token in sorted(zip(order, torch.cat(tokens).tolist(), strict=True))] if draws else []


def _sample_block(logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
    # The samples of a question share a distribution for as long as they agree.
    distinct: dict[tuple[int, torch.Tensor | None], int] = {}
    places = [distinct.setdefault((draw.position, draw.allowed), len(distinct)) for draw in draws]
    (positions, masks), (temperature, top_p, *_) = zip(*distinct, strict=True), draws[0]
    rows = torch.tensor(places, device=logits.device)
    logits = logits.index_select(0, rows.new_tensor(positions)).float()
    if any(mask is not None for mask in masks):
        every = torch.ones(logits.shape[1], dtype=torch.bool)
        hidden = ~torch.stack([every if mask is None else mask for mask in masks])
        logits.masked_fill_(hidden.to(logits.device), -torch.inf)
    if not temperature:
        return _top_two(logits, _stretches(logits, -torch.inf).amax(-1))[0][rows]
    probs = logits.sub_(logits.amax(-1, keepdim=True)).mul_(min(1 / temperature, 1e30)).softmax(-1)
    stretches = _stretches(_nucleus(probs, top_p), 0.0)
    # A race among the stretches, and one within the winner. A running total over the vocabulary would turn the
    # rounding that differs from batch to batch into another token about once in 200 draws.
    sizes = stretches.shape[1:]
    times = np.array([np.random.default_rng(draw.seed).standard_exponential(sum(sizes)) for draw in draws])
    among, within = probs.new_tensor(times).split(sizes, dim=1)
    stretch = (stretches.sum(-1)[rows] / among).argmax(-1)
    return stretch * _STRETCH + (stretches[rows, stretch] / within).argmax(-1)


def _nucleus(probs: torch.Tensor, top_p: float) -> torch.Tensor:
    """`probs` without the tokens that are less likely than all of those that first reach `top_p` together."""
    if top_p == 1:
        return probs
    if probs.is_cpu:
        # Tokens below this bound cannot make up the remainder between them. NumPy sorts the rest much faster.
        likely = (row.compress(~(row < (1 - top_p) / len(row))) for row in probs.numpy())
        ranked = pad_sequence([torch.from_numpy(-np.sort(-row)) for row in likely], batch_first=True)
    else:
        ranked = probs.sort(descending=True).values
    least = ranked.gather(1, (ranked.cumsum(-1)[:, :-1] < top_p).sum(-1, keepdim=True))
    return probs.clone().ge_(least).mul_(probs)  # A mask of floats is much faster than one of booleans.
