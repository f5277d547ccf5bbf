"""What `calibrate` makes of no data, of unlabelled questions, and of more and more labels."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt

from rapcal_hf import CalibrationHead
from rapcal_hf.benchmark.pools import draw_pool, locate_set
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Name, Settings, Some
from rapcal_hf.data import Table, read_table
from rapcal_hf.data.labels import without_labels
from rapcal_hf.evaluation.intervals import resample
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.modeling.opening import head_of
from rapcal_hf.tasks.task import DEFAULT_TASK
from rapcal_hf.workflows import calibrate
from studies._cached_model import CachedModel

_METRICS = ("ece", "brier", "auroc")
_LIKELIHOOD = "the likelihood"


class _Settings(Settings):
    """Each of `cases` is a number of rows, and how many of those have gold answers."""

    model: Name
    model_options: dict[str, Any] = Field(default={})
    sets: dict[str, Name]
    cases: Some[tuple[Count, NonNegativeInt]]
    test_rows: Count = 800


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study."""
    settings = _Settings.read(config)
    records = list(_records(settings, data_dir, cache_dir))
    lines, plain = [], [record for record in records if record["case"] == _LIKELIHOOD]
    for case in dict.fromkeys(record["case"] for record in records):
        own = [record for record in records if record["case"] == case]
        lines.append([case, *(_cell([record]) for record in own), _cell(own)])
        lines[-1] += [_with_interval(_mean(own, "ece")), _with_interval(_mean(own, "brier") - _mean(plain, "brier"))]
    table = markdown_table(
        ["confidence", *settings.sets, "mean", "mean ECE", "mean Brier, less the likelihood's"], lines
    )
    return write_results(out, records, f"ECE / Brier / AUROC in percent.\n\n{table}", {})


def _records(settings: _Settings, data_dir: Path, cache_dir: Path) -> Iterator[Record]:
    model = CachedModel(settings.model, DEFAULT_TASK, cache_dir, settings.model_options)
    most_rows = max(rows for rows, _ in settings.cases)
    source = head_of(calibrate(model=model.scorer()))
    for name, file in settings.sets.items():
        table = read_table(locate_set(file, data_dir))
        pool = table.select(draw_pool(table, most_rows + settings.test_rows))
        own, test = pool[: -settings.test_rows], pool[-settings.test_rows :]
        heads: dict[str, CalibrationHead | None] = {_LIKELIHOOD: None, "no data": source}
        for rows, known in settings.cases:
            # Given as the model, the bundled rows' head does what it would have done in the same call.
            given = model.scorer(copy.deepcopy(source))
            heads[f"{rows:,} rows, {known:,} labels"] = head_of(calibrate(_keeping(own[:rows], known), model=given))
        scored = {case: model.scorer(head).score_rows(test) for case, head in heads.items()}
        scores = {case: [row["confidence" if heads[case] else "likelihood"] for row in scored[case]] for case in heads}
        labels = [row["correct"] for row in grade_rows(scored["no data"])]
        for case, measured in resample(scores, labels, n_resamples=400).items():
            draws = {key: measured.draws[key].tolist() for key in ("ece", "brier")}
            yield {"set": name, "case": case, **measured.metrics(), "draws": draws}


def _keeping(rows: Table, labels: int) -> Table:
    return rows.with_rows(row if index < labels else without_labels(row) for index, row in enumerate(rows))


def _cell(records: list[Record]) -> str:
    means = (None if any(r[key] is None for r in records) else fmean(r[key] for r in records) for key in _METRICS)
    return " / ".join("-" if mean is None else f"{100 * mean:.1f}" for mean in means)


def _mean(records: list[Record], metric: str) -> np.ndarray:
    """The mean over the sets, in percent: on their test rows, and then on each bootstrap resample."""
    return 100 * np.mean([[record[metric], *record["draws"][metric]] for record in records], axis=0)


def _with_interval(values: np.ndarray) -> str:
    """Resampling raises ECE, so the 95% interval is centred on the estimate."""
    low, median, high = np.quantile(values[1:], [0.025, 0.5, 0.975])
    return f"{values[0]:.1f} [{values[0] + low - median:.1f}, {values[0] + high - median:.1f}]"
