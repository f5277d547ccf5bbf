"""Fitting a head's `Fallback`: which answers are familiar, and how far the head is trusted on the others."""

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
_USUAL_TRUST = 0.2
# A portable statistic keeps its sign in another domain, but not its full weight.
_PORTABLE_SHARE = 0.6
# The shares of the source's own unseen rows that are wholly familiar, and that are at least partly so.
_BAND = (0.5, 0.9)
_MOST_DIRECTIONS = 128
_FEWEST_UNSEEN_ROWS = 20
# What the usual trust counts for against the source's own domains, which are few and often alike.
_PRIOR_DOMAINS = 4
# The likelihood's mean less the accuracy, and the least trust at each. A change of domain explains the middle
# range, since easy questions have many right wordings. Beyond it the fault is the model's, and it travels.
_BIAS, _TRUST_AT_BIAS = (-0.5, -0.35, 0.1, 0.2), (1.0, 0.0, 0.0, 1.0)


def add_fallback(
    head: CalibrationHead, sample: CrossValidation, penalties: Penalties, trust: float | None, expect_shift: bool
) -> None:
    """Give a solved head a `Fallback`, if its task has one and its rows can tell what is familiar.

    Args:
        head: A linear head on a frozen backbone.
        sample: Its training rows.
        penalties: Those that it was solved with.
        trust: The share of its own confidence in an unfamiliar row. By default it is chosen here.
        expect_shift: Whether no row counts as familiar.
    """
    config, unseen = head.config, sample.by_group == 0
    can_tell = min(unseen.sum(), (~unseen).sum()) >= _FEWEST_UNSEEN_ROWS
    if head.task.portable_statistics is None or not config.poolings or not (can_tell or expect_shift):
        return
    weight = _cautious_weight(head, head.task.portable_statistics)
    if trust is None:
        cautious = expit(sample.features[:, 0] + sample.design[:, : len(weight)] @ weight)
        trust = _trust_elsewhere(sample, penalties, cautious)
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
        strangeness = head.fallback.strangeness(torch.from_numpy(sample.design[unseen]).to(head.mean))
        low, high = np.quantile(strangeness.cpu().numpy(), _BAND).tolist()
        head.fallback.band.copy_(torch.tensor([low, max(high, low + 0.01)]))
    config.training["settings"]["trust_elsewhere"] = round(trust, 3)


def ood_confidence(head: CalibrationHead, features: Features) -> np.ndarray:
    """What a head with a fallback would say of these rows if they were unfamiliar."""
    abroad = copy.deepcopy(head)
    assert abroad.fallback is not None
    abroad.fallback.trust[0] = abroad.fallback.trust[1]
    return abroad.predict(features)


def _cautious_weight(head: CalibrationHead, portable: Sequence[str]) -> np.ndarray:
    names = head.config.all_statistics
    own = (head.weight * head.prior_scale)[: len(names)].detach().cpu().double().numpy()
    return _PORTABLE_SHARE * own * np.isin(names, portable)


def _trust_elsewhere(sample: CrossValidation, penalties: Penalties, cautious: np.ndarray) -> float:
    """The usual trust, moved towards what suits the left-out domain that bears the least."""
    trust, missed = _USUAL_TRUST, sample.targets - cautious
    if domains := sample.large_domains():
        moved = sample.confidence(penalties, sample.by_domain) - cautious
        # The share that minimises a domain's Brier score is a least-squares slope.
        least = min(missed[rows] @ moved[rows] / max(moved[rows] @ moved[rows], 1e-9) for rows in domains)
        trust = (_PRIOR_DOMAINS * trust + len(domains) * np.clip(least, 0, 1)) / (_PRIOR_DOMAINS + len(domains))
    return float(max(trust, np.interp(-missed.mean(), _BIAS, _TRUST_AT_BIAS)))
