"""Fitting a head's `Fallback`: which answers are in distribution, and the head's weight on the others."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

from rapcal_hf.heads.fitting import Penalties
from rapcal_hf.heads.head import CalibrationHead, Features
from rapcal_hf.training.cross_validation import CrossValidation

# These four were chosen by fitting on one real domain and testing on the others.
DEFAULT_TRUST = 0.4
# A portable statistic keeps its sign in another domain, but not its full weight.
_PORTABLE_SHARE = 0.6
# The shares of the source's own unseen rows that are fully in distribution, and that are at least partly so.
_BAND = (0.5, 0.9)
_MOST_DIRECTIONS = 128
_FEWEST_UNSEEN_ROWS = 20
# The weight of the default against the source's own domains, which are few and often alike.
_PRIOR_DOMAINS = 4
# Rows with a smaller share of correct or of wrong answers say little about other domains.
FEW_OF_A_CLASS = 0.15
# The likelihood's bias (its mean less the accuracy), and the head's least weight at each. A change of domain explains
# the middle range, since easy questions have many correct wordings. Beyond it the bias is the model's in any domain.
_BIAS, _WEIGHT_AT_BIAS = (-0.5, -0.35, 0.1, 0.2), (1.0, 0.0, 0.0, 1.0)
# The same for its mean as a share of the accuracy. After reasoning, or in long replies, that is near 0.
_RATIO, _WEIGHT_AT_RATIO = (0.25, 0.45), (1.0, 0.0)


def can_fall_back(head: CalibrationHead) -> bool:
    """Whether its task has a conservative estimate, and it has the states to tell when that is needed."""
    return head.task.portable_statistics is not None and bool(head.config.poolings)


def add_fallback(
    head: CalibrationHead, sample: CrossValidation, penalties: Penalties, trust: float | None, expect_shift: bool
) -> None:
    """Give a solved head a `Fallback`, if its task has one and its rows can tell what is in distribution.

    Args:
        head: A linear head on a frozen backbone.
        sample: Its training rows.
        penalties: The penalties that it was solved with.
        trust: The head's weight on an out-of-distribution row. By default it is chosen here.
        expect_shift: Whether no row counts as in distribution.
    """
    config, unseen = head.config, sample.by_group == 0
    can_tell = min(unseen.sum(), (~unseen).sum()) >= _FEWEST_UNSEEN_ROWS
    if not can_fall_back(head) or not (can_tell or expect_shift):
        return
    weight = _conservative_weight(head, head.task.portable_statistics or ())
    if trust is None:
        conservative = expit(sample.features[:, 0] + sample.design[:, : len(weight)] @ weight)
        trust = _ood_weight(sample, penalties, conservative, expect_shift)
    if trust == 1:
        return
    states = sample.design[~unseen, config.n_statistics : -1]
    count = 0 if expect_shift else max(1, min(_MOST_DIRECTIONS, len(states) // 6, states.shape[1] // 4))
    head.set_fallback(count)
    assert head.fallback is not None
    head.fallback.weight.copy_(torch.from_numpy(weight))
    head.fallback.trust.copy_(torch.tensor([trust if expect_shift else 1.0, trust]))
    if count:
        directions = randomized_svd(states, count, n_iter=3, transpose=False, random_state=0)[2]
        head.fallback.directions.copy_(torch.from_numpy(directions))
        ood_score = head.fallback.ood_score(torch.from_numpy(sample.design[unseen]).to(head.mean))
        low, high = np.quantile(ood_score.cpu().numpy(), _BAND).tolist()
        head.fallback.band.copy_(torch.tensor([low, max(high, low + 0.01)]))
    config.training["settings"]["trust_elsewhere"] = round(trust, 3)


def ood_confidence(head: CalibrationHead, features: Features) -> np.ndarray:
    """The confidences that a head with a fallback would give these rows if they were out of distribution."""
    shifted = copy.deepcopy(head)
    assert shifted.fallback is not None
    shifted.fallback.trust[0] = shifted.fallback.trust[1]
    return shifted.predict(features)


def _conservative_weight(head: CalibrationHead, portable: Sequence[str]) -> np.ndarray:
    names = head.config.all_statistics
    own = (head.weight * head.prior_scale)[: len(names)].detach().cpu().double().numpy()
    return _PORTABLE_SHARE * own * np.isin(names, portable)


def _ood_weight(sample: CrossValidation, penalties: Penalties, conservative: np.ndarray, expect_shift: bool) -> float:
    """The head's default weight, moved towards one that three left-out domains in four can bear."""
    trust, missed, accuracy = DEFAULT_TRUST, sample.targets - conservative, float(sample.targets.mean())
    if domains := sample.large_domains():
        moved = sample.confidence(penalties, sample.by_domain) - conservative
        # The share that minimises a domain's Brier score is a least-squares slope.
        best = [missed[rows] @ moved[rows] / max(moved[rows] @ moved[rows], 1e-9) for rows in domains]
        low = np.quantile(np.clip(best, 0, 1), 0.25, method="lower")
        trust = (_PRIOR_DOMAINS * trust + len(domains) * low) / (_PRIOR_DOMAINS + len(domains))
    caution = min(1.0, min(accuracy, 1 - accuracy) / FEW_OF_A_CLASS) if expect_shift else 1.0
    by_ratio = float(np.interp(conservative.mean() / accuracy, _RATIO, _WEIGHT_AT_RATIO))
    least = max(float(np.interp(-missed.mean(), _BIAS, _WEIGHT_AT_BIAS)), by_ratio)
    # A head that has seen few errors is sure of everything, however biased the likelihood is.
    return float(max(caution * trust, least * (caution if accuracy > 0.5 else 1)))
