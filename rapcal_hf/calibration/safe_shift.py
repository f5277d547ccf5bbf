"""Moving a source's confidences to an unlabelled target: the ranking stays, and the mean moves as far as is safe.

The constants were chosen by fitting on some domains and testing on the others.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rapcal_hf.calibration.accuracy_estimate import atc_accuracy, finite_logits, recentre, shift_to_mean
from rapcal_hf.core.checks import Floats

# A ranking is less reliable in another domain, so its logits are divided by this.
OOD_TEMPERATURE = 1.25
_TEMPERATURES = [step / 20 for step in range(20, 31)]
# ATC counts rows, so on fewer its noise would pass for a shift.
_FEWEST_FOR_ATC = 100
_LARGEST_SHARE = 0.75
# How far a change of domain alone can put an estimate below the truth, and above it.
_ERROR_BELOW, _ERROR_ABOVE = 0.12, 0.25


class LogitMap(NamedTuple):
    """sigmoid((logit + shift) / temperature), as in Eq. 3.7. It keeps the ranking.

    >>> LogitMap.to_mean(np.array([0.5, 0.9]), 0.5).apply(np.array([0.5, 0.9])).round(2).tolist()
    [0.25, 0.75]
    """

    shift: float = 0.0
    temperature: float = 1.0

    @classmethod
    def to_mean(cls, confidence: Floats, mean: float, temperature: float = 1.0) -> "LogitMap":
        """The map with this temperature under which the confidences average `mean`."""
        return cls(temperature * shift_to_mean(cls(0.0, temperature).apply(confidence), mean), temperature)

    def apply(self, confidence: Floats) -> Floats:
        return expit((finite_logits(confidence) + self.shift) / self.temperature)


def shrunk_accuracy(confidence: Floats, threshold: float | None, untrained: float, trust: float) -> float:
    """The target's accuracy according to a source that has a fallback, shrunk towards the untrained score.

    Args:
        confidence: The source's, in the target's answers.
        threshold: Its ATC threshold, if it has one.
        untrained: The mean of the untrained score, such as the likelihood, on the target.
        trust: The weight that left-out domains have given the source.

    >>> round(shrunk_accuracy(np.array([0.5, 0.7]), None, untrained=0.4, trust=0.25), 2)
    0.5
    """
    # The mean confidence moves too little with the domain, and ATC too far.
    estimate = (float(confidence.mean()) + _by_atc(confidence, threshold)) / 2
    return untrained + min(2 * trust, _LARGEST_SHARE) * (estimate - untrained)


def bounded_accuracy(confidence: Floats, threshold: float | None, untrained: float) -> float:
    """The target's accuracy according to any other source, as far from the untrained score as is safe.

    Such a source carries its own domain's bias with it. Only a gap that is too wide for a domain to explain is the
    model's own, and a move of twice its excess cannot raise the Brier score.

    >>> [round(bounded_accuracy(np.array([mean]), None, untrained=0.6), 2) for mean in (0.75, 0.5, 0.45, 0.3)]
    [0.6, 0.6, 0.54, 0.3]
    """
    mean = float(confidence.mean())
    # ATC says 0 or 1 if all the rows lie on one side of its threshold.
    gap = float(np.clip(_by_atc(confidence, threshold), mean / 2, (1 + mean) / 2)) - untrained
    # Nor does a domain explain more than a doubling. After reasoning, or in long replies, a likelihood is near 0.
    above = min(_ERROR_ABOVE, untrained)
    return untrained + float(np.clip(gap, min(0, 2 * (gap + _ERROR_BELOW)), max(0, 2 * (gap - above))))


def bounded_temperature(confidence: Floats, untrained: Floats, mean: float) -> float:
    """The lowest temperature, from 1 to 1.5, at which a source is no more spread out than the untrained score.

    >>> [bounded_temperature(np.array([0.1, 0.9]), np.array([low, 1 - low]), 0.5) for low in (0.05, 0.15, 0.4)]
    [1.0, 1.3, 1.5]
    """
    if mean > 2 * untrained.mean():  # A score that is so far off is no guide.
        return 1.0
    most = recentre(untrained, mean).std()
    fitting = (t for t in _TEMPERATURES if LogitMap.to_mean(confidence, mean, t).apply(confidence).std() <= most)
    return next(fitting, _TEMPERATURES[-1])


def _by_atc(confidence: Floats, threshold: float | None) -> float:
    if threshold is None or len(confidence) < _FEWEST_FOR_ATC:
        return float(confidence.mean())
    return atc_accuracy(confidence, threshold)
