"""Label-free estimators of a target's accuracy, on the training rows of each shift of a benchmark's recipe."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean

import numpy as np

from rapcal_hf.baselines import Likelihood, RAPCal, SelfConsistency
from rapcal_hf.benchmark.pools import BUNDLED, AnsweredPools
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count
from rapcal_hf.calibration.accuracy_estimate import atc_accuracy
from rapcal_hf.modeling.opening import head_of
from rapcal_hf.training.labels import labels_of


class _Settings(Recipe):
    """`samples` answers are drawn for each of the first `sampled_rows` questions of a target."""

    samples: Count = 5
    sampled_rows: Count = 64


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study."""
    settings = _Settings.read(config)
    pools = AnsweredPools(settings, data_dir, cache_dir)
    records = [record for pair in settings.models for record in _records(settings, pools, pair.target)]
    estimators, models = (list(dict.fromkeys(record[key] for record in records)) for key in ("estimator", "model"))

    def cell(estimator: str, model: str) -> str:
        errors = [100 * abs(r["error"]) for r in records if (r["estimator"], r["model"]) == (estimator, model)]
        return f"{fmean(errors):.1f} ({max(errors):.1f})"

    table = markdown_table(["estimator", *models], [[name, *(cell(name, m) for m in models)] for name in estimators])
    return write_results(out, records, f"The mean absolute error in points, and the largest.\n\n{table}", {})


def _records(settings: _Settings, pools: AnsweredPools, model: str) -> Iterator[Record]:
    backend = pools.backend(model)
    for source, target in settings.shifts():
        known, rows = pools.source_rows(source, model, 0), pools.source_rows(target, model, 0)
        head = RAPCal(fit_settings={"expect_shift": source == BUNDLED}).fit(known, backend)
        untrained, threshold = Likelihood().fit(known, backend), head_of(head.model_).config.atc_threshold
        confidence, likelihood, few = head.score(rows, backend), untrained.score(rows, backend), settings.sampled_rows
        agreement = SelfConsistency(settings.samples).fit(known, backend).score(rows[:few], backend)
        change = likelihood.mean() - untrained.score(known, backend).mean()
        estimates = {
            "the mean likelihood": likelihood.mean(),
            "the source's mean confidence": confidence.mean(),
            "difference of confidences": labels_of(known).mean() + change,
            "ATC": atc_accuracy(confidence, threshold or 0.0),
            # The likelihood of all rows takes out the luck of which few were drawn.
            "agreement of samples": likelihood.mean() + np.mean(agreement - likelihood[:few]),
            "`adapt`": copy.copy(head).adapt(rows, backend).score(rows, backend).mean(),
        }
        for name, estimate in estimates.items():
            error = float(estimate - labels_of(rows).mean())
            yield {"model": model, "source": source, "target": target, "estimator": name, "error": error}
