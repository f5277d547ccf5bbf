"""Confidence methods behind one protocol: `fit` on a source, optionally `adapt` to a target, `score`."""

from rapcal_hf.baselines.actcab import ActCab
from rapcal_hf.baselines.apricot import Apricot
from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.baselines.likelihood import Likelihood, Platt
from rapcal_hf.baselines.p_true import PTrue
from rapcal_hf.baselines.protocol import Method
from rapcal_hf.baselines.rapcal import RAPCal
from rapcal_hf.baselines.self_consistency import SelfConsistency
from rapcal_hf.baselines.verbalised import Verbalised

__all__ = [
    "ActCab",
    "Apricot",
    "CachingBackend",
    "Likelihood",
    "Method",
    "PTrue",
    "Platt",
    "RAPCal",
    "SelfConsistency",
    "Verbalised",
]
