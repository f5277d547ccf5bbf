"""The methods that a recipe can name: the baselines, the paper's ablations, two with target labels, and a user's."""

import copy
import inspect
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rapcal_hf import baselines
from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.baselines.protocol import Method
from rapcal_hf.baselines.rapcal import RAPCal, examples_for
from rapcal_hf.calibration import bin_accuracy_labels
from rapcal_hf.calibration.rank_push import empirical_ranks, push_ranks
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.function import FunctionScorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.scoring.imports import import_named
from rapcal_hf.training.rank_push import RankPushTrainer
from rapcal_hf.training.span_estimator import SpanEstimator
from rapcal_hf.training.supervision import source_confidence


class SourceHead(RAPCal):
    """The source head as it is: the paper's "generalisation"."""

    def _adapt(self, rows: Table, backend: CachingBackend) -> None:
        """Nothing is adapted."""


class _TargetEMTrainer(RankPushTrainer):
    def _first_targets(self) -> np.ndarray:
        return (source_confidence(self.examples.table, self.head.task) >= 0.5).astype(float)

    def _targets_for(self, epoch: int) -> np.ndarray:
        confidence = self.training_confidence()
        return bin_accuracy_labels(confidence, confidence >= 0.5, self.args.n_bins)


class TargetEM(RAPCal):
    """The E-step on the target, with the head's own thresholded scores as labels."""

    trainer_class = _TargetEMTrainer


class _RandomRankTrainer(RankPushTrainer):
    def _first_targets(self) -> np.ndarray:
        args, confidence = self.args, source_confidence(self.examples.table, self.head.task)
        ranks = np.random.default_rng(args.seed).permutation(empirical_ranks(confidence))
        pushed = push_ranks(ranks, args.alpha, args.estimated_accuracy(confidence))
        return args.lam * confidence + (1 - args.lam) * pushed


class RandomRank(RAPCal):
    """The rank push with permuted ranks."""

    trainer_class = _RandomRankTrainer


class UsesTargetLabels(RAPCal):
    """The only kind of method that the benchmark hands labelled target rows."""

    @abstractmethod
    def learn(self, rows: Table, backend: CachingBackend) -> None:
        """Learn from the target's labelled training rows, after `adapt`."""


class TargetHead(UsesTargetLabels):
    """`rapcal fit` on the target: the upper bound that labels would give."""

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        """The source plays no part."""

    def _adapt(self, rows: Table, backend: CachingBackend) -> None:
        """Nor do unlabelled rows."""

    def learn(self, rows: Table, backend: CachingBackend) -> None:
        self.model_, self.backend_ = self._source_model(rows, backend), backend


class Recalibrated(UsesTargetLabels):
    """The default adapted head after `rapcal recalibrate` on `labels` random target rows."""

    def __init__(self, labels: int = 64, seed: int = 0) -> None:
        super().__init__(seed=seed)
        self.labels = labels

    def learn(self, rows: Table, backend: CachingBackend) -> None:
        self.model_ = head = copy.deepcopy(self.model_)
        assert isinstance(head, CalibrationHead)
        # The rows are in a random order already.
        SpanEstimator(HeadScorer(head, backend), Path()).recalibrate(examples_for(head, rows[: self.labels], backend))


class Untrained(Method):
    """A function of rows, or a `Scorer`, as it is."""

    def __init__(self, scorer: Scorer) -> None:
        # A fingerprint does not cover the weights of a scorer's model.
        self.scorer, self._digest = scorer, scorer.digest()

    def _score(self, rows: Table, backend: CachingBackend) -> list[Any]:
        if isinstance(self.scorer, FunctionScorer):
            return self.scorer.call(rows)
        return [row.get("confidence") for row in self.scorer.score_rows(rows)]


METHODS: dict[str, tuple[type[Method], Mapping[str, object]]] = {
    "likelihood": (baselines.Likelihood, {}),
    "likelihood_normalised": (baselines.Likelihood, {"normalised": True}),
    "platt": (baselines.Platt, {}),
    "platt_ace": (baselines.Platt, {"ace": True}),
    "p_true": (baselines.PTrue, {}),
    "verbalised": (baselines.Verbalised, {}),
    "self_consistency": (baselines.SelfConsistency, {}),
    "apricot": (baselines.Apricot, {}),
    "actcab": (baselines.ActCab, {}),
    "rapcal_paper_source": (SourceHead, {"preset": "paper"}),
    "rapcal_paper": (RAPCal, {"preset": "paper"}),
    "rapcal_source": (SourceHead, {}),
    "rapcal": (RAPCal, {}),
    "recalibrated": (Recalibrated, {}),
    "target_head": (TargetHead, {}),
}
DEFAULT_METHODS = tuple(METHODS)
METHODS |= {"target_em": (TargetEM, {"preset": "paper"}), "random_rank": (RandomRank, {"preset": "paper"})}


def new_method(method: object, settings: Mapping[str, object]) -> Method:
    """An unfitted method, from a name in `METHODS`, a `module:name`, a class, an instance, a function or a scorer."""
    if isinstance(method, str) and method in METHODS:
        method, preset = METHODS[method]
        settings = {**preset, **settings}
    elif isinstance(method, str) and ":" in method:
        method = import_named(method, "method")
    elif isinstance(method, str):
        raise InputError(f"Unknown method {method!r}. Choose from: {', '.join(METHODS)}, or module:Class of your own.")
    if isinstance(method, Method):
        method, settings = type(method), {**method.get_params(deep=False), **settings}
    if isinstance(method, type):
        if issubclass(method, Method) and (method.score, method._score) != (Method.score, Method._score):
            return method(**copy.deepcopy(settings))
    elif isinstance(method, Scorer):
        return Untrained(method, **settings)
    elif callable(method):
        inspect.signature(method).bind("rows", **settings)
        return Untrained(FunctionScorer(partial(method, **settings)))
    raise TypeError("expected a subclass of rapcal_hf.baselines.Method that defines `score`, or a function of rows")
