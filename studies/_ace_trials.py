"""ACE's experiments on any labelled scores: its table, fixed weights, and smaller calibration sets."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy.sparse import csr_array
from tqdm.auto import tqdm

from rapcal_hf.benchmark.results import Record
from rapcal_hf.benchmark.settings import Count, Fraction, Name, Seed, Settings, Some
from rapcal_hf.calibration import AdaptiveCalibratorEnsemble, Calibrator
from rapcal_hf.calibration.base import Scores
from rapcal_hf.calibration.binning import bin_index
from rapcal_hf.calibration.storage import CALIBRATORS
from rapcal_hf.core.checks import Floats
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import calibration_metrics

_PLAIN = [kind for kind in CALIBRATORS if kind != "ace"]


class AceSettings(Settings):
    """What the two ACE studies share. The recipes explain each key."""

    sets: dict[str, object] = Field(min_length=1)
    sources: list[Name] | None = None
    calibrators: dict[str, dict[str, object] | None] = Field(dict.fromkeys(_PLAIN), min_length=1)
    seeds: Some[Seed] = Field(default=[0, 1, 2])
    n_bins: Count = 25
    fixed_weights: Some[Fraction] = Field(default=[0, 0.25, 0.5, 0.75, 1])
    shares: Some[Annotated[float, Field(gt=0, lt=1)]] = Field(default=[0.25, 0.5, 0.75])
    n_resamples: Count = Field(500, ge=2)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for source in self.sources or ():
            if source not in self.sets:
                raise InputError(f"The source {source!r} is not among the recipe's sets: {list(self.sets)}.")
        for kind in self.calibrators:
            self.calibrator(kind)
        return self

    def calibrator(self, kind: str) -> Calibrator:
        if kind not in _PLAIN:
            raise InputError(f"Expected a calibrator among {', '.join(_PLAIN)}; found {kind!r}.")
        try:
            return CALIBRATORS[kind](**(self.calibrators[kind] or {}))
        except TypeError as error:
            raise InputError(f"The recipe's parameters do not suit the {kind} calibrator: {error}.") from error


class ScoredSet:
    """A calibrator's `X` and `y`, with a key for each row that says which question it answers."""

    def __init__(self, X: Floats, y: Floats, questions: Sequence[str]) -> None:
        self.X, self.y, self.questions = X, y, np.array(questions, dtype=object)
        scores = Scores(X)
        self.confidence = scores.confidence
        self.correct = (scores.true_classes(y) == scores.answer).astype(float)


@dataclass(frozen=True)
class Trial:
    """One method's result on one target. `draws` has its `ece` and `brier` on each resample, if wanted."""

    record: Record
    draws: dict[str, Floats] | None


@dataclass(frozen=True)
class _Test:
    """A target's rows whose questions are not among the calibration rows."""

    name: str
    X: Floats
    confidence: Floats
    correct: Floats
    weights: Floats  # (rows, resamples): how often each resample holds the row.

    def draws(self, confidence: Floats, n_bins: int) -> dict[str, Floats]:
        """All resamples as one matrix product: one at a time, the thousands of trials would take minutes."""
        gap, rows = confidence - self.correct, np.arange(len(confidence))
        by_bin = csr_array((gap, (bin_index(confidence, n_bins), rows)), shape=(n_bins, len(rows)))
        sizes = np.maximum(self.weights.sum(axis=0), 1)
        return {"ece": np.abs(by_bin @ self.weights).sum(axis=0) / sizes, "brier": gap**2 @ self.weights / sizes}


def _variants(ace: AdaptiveCalibratorEnsemble, weights: Sequence[float]) -> Iterator[tuple[Record, Calibrator]]:
    """The same two fitted calibrators under each rule for the weight, without fitting them again."""
    yield {"method": "extrapolated"}, copy.copy(ace).set_params(extrapolate=True)
    for weight in weights:
        fixed = copy.copy(ace)
        fixed.alpha = fixed.alpha_ = weight
        yield {"method": "fixed", "weight": weight}, fixed


def _trials_of_split(
    source: ScoredSet, rows: NDArray[np.intp], tests: list[_Test], seed: int, settings: AceSettings
) -> Iterator[Trial]:
    def measure(confidence: Floats, test: _Test, **labels: object) -> Trial:
        metrics = calibration_metrics(confidence, test.correct, settings.n_bins)
        in_table = labels["share"] == 1 and labels["method"] != "fixed"
        record = {"target": test.name, **labels, **{key: metrics[key] for key in ("n", "ece", "brier", "auroc")}}
        return Trial(record, test.draws(confidence, settings.n_bins) if in_table else None)

    for test in tests:
        yield measure(test.confidence, test, calibrator=None, method="uncalibrated", share=1)
    for kind, share in itertools.product(settings.calibrators, [1, *settings.shares]):
        used = rows[: round(share * len(rows))]
        ace = AdaptiveCalibratorEnsemble(settings.calibrator(kind), random_state=seed)
        try:
            ace.fit(source.X[used], source.y[used])
        except InputError as error:
            if share == 1:
                raise
            # That a small set cannot be used is a finding of the study, so it is recorded.
            yield Trial({"calibrator": kind, "method": "refused", "share": share, "reason": str(error)}, None)
            continue
        methods: list[tuple[Record, Calibrator]] = [({"method": "plain"}, ace.original_), ({"method": "ace"}, ace)]
        if share == 1:
            methods += _variants(ace, settings.fixed_weights)
        for (labels, calibrator), test in itertools.product(methods, tests):
            yield measure(calibrator.predict(test.X), test, calibrator=kind, share=share, **labels)


def run_trials(sets: Mapping[str, ScoredSet], settings: AceSettings) -> list[Trial]:
    """For each source and seed, calibrate on half of the source's questions and test on every set."""
    # Sets may share questions, so a resample draws questions, and all sets and methods see the same ones.
    questions = np.unique(np.concatenate([scored.questions for scored in sets.values()]))
    ids = {name: np.searchsorted(questions, scored.questions) for name, scored in sets.items()}
    weights = np.random.default_rng(0).poisson(size=(len(questions), settings.n_resamples)).astype(float)
    splits = list(itertools.product(settings.sources or sets, settings.seeds))
    trials = []
    for source, seed in tqdm(splits, desc="Calibrating", unit="split", disable=None):
        rng, own = np.random.default_rng(seed), np.unique(ids[source])
        seen = rng.permutation(own)[: len(own) // 2]
        rows = rng.permutation(np.flatnonzero(np.isin(ids[source], seen)))
        tests = []
        for name, scored in sets.items():
            new = ~np.isin(ids[name], seen)
            tests.append(
                _Test(name, scored.X[new], scored.confidence[new], scored.correct[new], weights[ids[name][new]])
            )
        try:
            for trial in _trials_of_split(sets[source], rows, tests, seed, settings):
                trials.append(Trial({"source": source, "seed": seed, **trial.record}, trial.draws))
        except InputError as error:
            raise InputError(f"Calibrating on half of the set {source!r} (seed {seed}): {error}") from error
    return trials
