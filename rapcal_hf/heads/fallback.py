"""The part of a head that moves back towards the likelihood on answers unlike those that it learned from."""

import torch
from torch import nn
from torch.nn.functional import logsigmoid


class Fallback(nn.Module):
    """Mixes a head's confidence with a conservative one: the likelihood, moved only by what holds in any domain.

    The higher the OOD score of an answer's state, the lower the weight of the head's own confidence. Each row is
    scored by itself, so a saved head, a served one and the source of `adapt` all fall back alike.

    Attributes:
        directions: Orthonormal rows, along which the training rows' standardised states vary most.
        band: The OOD score up to which a row is in distribution, and that from which it is out of distribution.
        trust: The weight of the head's own confidence in and out of distribution.
        weight: What each standardised statistic adds to the likelihood's logit in the conservative confidence.
    """

    directions: torch.Tensor
    band: torch.Tensor
    trust: torch.Tensor
    weight: torch.Tensor

    def __init__(self, n_directions: int, n_statistics: int, n_features: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(n_directions, n_features - n_statistics))
        self.register_buffer("band", torch.tensor([0.0, 1.0]))
        self.register_buffer("trust", torch.ones(2))
        self.register_buffer("weight", torch.zeros(n_statistics))

    def ood_score(self, design: torch.Tensor) -> torch.Tensor:
        """The logarithm of how much of each standardised state lies outside the usual directions."""
        states = design[:, len(self.weight) : -1]
        return (states - states @ self.directions.T @ self.directions).square().sum(1).log1p()

    def forward(self, logits: torch.Tensor, features: torch.Tensor, design: torch.Tensor) -> torch.Tensor:
        """The logits of the mixture, from the head's own and from the features, raw and standardised."""
        (low, high), (inside, outside) = self.band, self.trust
        trust = inside.lerp(outside, ((self.ood_score(design) - low) / (high - low)).clamp(0, 1))
        both = torch.stack([logits, features[:, 0] + design[:, : len(self.weight)] @ self.weight])
        shares = torch.stack([trust, 1 - trust]).log()
        return (shares + logsigmoid(both)).logsumexp(0) - (shares + logsigmoid(-both)).logsumexp(0)
