"""What a teacher adds: heads that `adapt` makes with no target label, between the likelihood and a fitted head.

Local models answer pools of questions. API models come as a table of their answers to shared questions, in which
one model's answers are the others' `column:` teacher.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import permutations
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
from pydantic import Field

from rapcal_hf import CalibrationHead
from rapcal_hf.benchmark.parts import Parts
from rapcal_hf.benchmark.pools import draw_pool, locate_set
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Fraction, Name, Settings, Some
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.sample import mixed_sample
from rapcal_hf.data.splits import split_by_question
from rapcal_hf.evaluation.intervals import resample
from rapcal_hf.evaluation.metrics import MetricName
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.modeling.opening import Model
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks.task import DEFAULT_TASK
from rapcal_hf.workflows import adapt, fit
from studies._cached_model import CachedModel

# A linear head is solved before its first step, and further steps leave it there.
_QUICK: dict[str, Any] = {"max_steps": 1, "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
_METRICS: tuple[MetricName, ...] = ("ece", "brier", "auroc")
_START, _FITTED = "the model's own probability", "fitted on the same rows' labels"
_SOURCE, _ALONE, _BESIDE = "source alone", "teacher alone", "teacher and source"
# The source of `rapcal calibrate`.
_BUNDLED = "bundled"


class _Comparison(Settings):
    """One teacher on some targets. `rows` keeps only the first of each target's training rows.

    With `hardest_half`, a target is only the half of its questions that the teacher is least confident of.
    """

    teacher: Name
    targets: Some[str]
    source: str | None = None
    rows: Count | None = None
    hardest_half: bool = False


class _ApiModels(Settings):
    """Tables with `group`, `generator`, `prediction`, `logprob` and `correct`. Each is the others' source."""

    sets: Some[Name]
    teacher: str
    few_labels: Count = 64


class _Settings(Settings):
    student: Name
    teacher_options: dict[str, Any] = Field(default={})
    sets: dict[str, Name] = Field(default={})
    pool_rows: Count = 2000
    train_share: Fraction = 0.6
    comparisons: dict[str, _Comparison] = Field(default={})
    api_models: _ApiModels | None = None


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. Each finished target is kept in `out`, so a stopped run resumes."""
    settings = _Settings.read(config)
    local = _Local(settings, data_dir, cache_dir)
    found: dict[str, list[Record]] = defaultdict(list)
    with Parts(out, _Local, _api_records) as parts:
        for title, comparison in settings.comparisons.items():
            for target in comparison.targets:
                found[title] += parts.get(local.inputs(comparison, target), partial(local.records, comparison, target))
        if (api := settings.api_models) is not None:
            inputs = [api.model_dump(), [read_table(data_dir / name).rows for name in api.sets]]
            found[f"API models, taught by {api.teacher}"] = parts.get(
                inputs, lambda: list(_api_records(api, data_dir))
            )
    records = [{"comparison": title, **record} for title, own in found.items() for record in own]
    tables = (f"## {title}\n\n{_table(own)}" for title, own in found.items())
    return write_results(out, records, "\n\n".join(["ECE / Brier / AUROC in percent.", *tables]), {})


class _Local:
    """The student, with its answered pools and its source heads, each made once."""

    def __init__(self, settings: _Settings, data_dir: Path, cache_dir: Path) -> None:
        self._settings, self._data_dir = settings, data_dir
        options: dict[str, Any] = {settings.student: {}}
        self._model = cache(
            lambda name: CachedModel(name, DEFAULT_TASK, cache_dir, options.get(name, settings.teacher_options))
        )
        self._pool, self._source = cache(self._answered), cache(self._fitted_source)

    def inputs(self, comparison: _Comparison, target: str) -> list[object]:
        """All that shapes `records`, found without running a model."""
        settings, teacher = self._settings, comparison.teacher
        models = [settings.student, *([] if teacher.startswith("samples") else [teacher])]
        sets = [target, *([] if comparison.source in (None, _BUNDLED) else [str(comparison.source)])]
        return [
            *(settings.train_share, comparison.model_dump(exclude={"targets"}), target),
            [self._model(name).backend.digest() for name in models],
            [self._questions(name).rows for name in sets],
        ]

    def records(self, comparison: _Comparison, target: str) -> list[Record]:
        (training, test), spec = self._pool(target), comparison.teacher
        teacher = spec if spec.startswith("samples") else self._model(spec).scorer()
        if comparison.hardest_half and isinstance(teacher, HeadScorer):
            training, test = (_hardest_half(rows, teacher) for rows in (training, test))
        training = training[: comparison.rows]
        guides: dict[str, dict[str, Any]] = {_ALONE: {"teachers": teacher}}
        if comparison.source is not None:
            source = self._student(self._source(comparison.source))
            guides = {_SOURCE: {"source": source}, **guides, _BESIDE: {"source": source, "teachers": teacher}}
        heads = {name: adapt(training, model=self._student(), **guide, **_QUICK) for name, guide in guides.items()}
        heads[_FITTED] = fit(training, model=self._student(), held_out=0, **_QUICK)
        scores = {_START: [row["likelihood"] for row in test]}
        for name, head in heads.items():
            scores[name] = [row["confidence"] for row in self._student(head).score_rows(test)]
        return list(_measured(scores, test, target=target, rows=len(training)))

    def _student(self, head: Model | None = None) -> HeadScorer:
        return self._model(self._settings.student).scorer(cast(CalibrationHead | None, head))

    def _questions(self, name: str) -> Table:
        table = read_table(locate_set(self._settings.sets.get(name, name), self._data_dir))
        return table.select(draw_pool(table, self._settings.pool_rows))

    def _answered(self, name: str) -> tuple[Table, Table]:
        table = self._questions(name)
        table = grade_rows(table.with_rows(self._student().score_rows(table)))
        cut = round(self._settings.train_share * len(table))
        return table[:cut], table[cut:]

    def _fitted_source(self, name: str) -> Model:
        student = self._student()
        if name == _BUNDLED:
            return fit(mixed_sample(student.task.sources), model=student, expect_shift=True, **_QUICK)
        return fit(self._pool(name)[0], model=student, **_QUICK)


def _hardest_half(rows: Table, teacher: HeadScorer) -> Table:
    answered = teacher.score_rows(rows.with_rows({"question": row["question"]} for row in rows))
    return rows.select(sorted(np.argsort([row["likelihood"] for row in answered])[: len(rows) // 2].tolist()))


def _api_records(settings: _ApiModels, data_dir: Path) -> Iterator[Record]:
    tables = {Path(name).stem: _by_model(read_table(data_dir / name), settings.teacher) for name in settings.sets}
    for source_name, target in permutations(tables, 2):
        for model, rows in tables[target].items():
            training, test = ([rows[index] for index in part] for part in split_by_question(rows, 0.5))
            source = fit(tables[source_name][model], **_QUICK)
            few = [training[index] for index in draw_pool(training, settings.few_labels)]
            heads = {
                _SOURCE: adapt(training, source=source, **_QUICK),
                _ALONE: adapt(training, teachers="column:teacher", **_QUICK),
                _BESIDE: adapt(training, source=source, teachers="column:teacher", **_QUICK),
                f"fitted on {settings.few_labels} labels": fit(few, held_out=0, **_QUICK),
                _FITTED: fit(training, held_out=0, **_QUICK),
            }
            scores = {_START: [row["raw_confidence"] for row in test]}
            scores |= {name: cast(CalibrationHead, head).score(test) for name, head in heads.items()}
            yield from _measured(scores, test, target=target, model=model, rows=len(training))


def _by_model(table: Table, teacher: str) -> dict[str, list[Row]]:
    """Each other model's rows, with the teacher's answer to the same question in the column `teacher`."""
    table.require("group", "generator", "correct")
    theirs = {row["group"]: row["prediction"] for row in table if row["generator"] == teacher}
    found = defaultdict(list)
    for row in table:
        if row["generator"] != teacher and row.get("logprob") is not None:
            own = {"raw_confidence": math.exp(row["logprob"]), "teacher": theirs.get(row["group"])}
            found[row["generator"]].append({**row, **own})
    return found


def _measured(scores: Mapping[str, Sequence[float]], test: Sequence[Row], **about: object) -> Iterator[Record]:
    measured = resample(scores, [row["correct"] for row in test], n_resamples=400)
    for method in scores:
        metrics, draws = measured[method].metrics(), measured[method].draws["brier"].tolist()
        found: Record = {name: metrics[name] for name in _METRICS}
        yield {**about, "method": method, "test_rows": len(test), **found, "brier_draws": draws}


def _table(records: Sequence[Record]) -> str:
    """A row for each method, with each target's Brier score, the mean metrics, and the share of the gap closed."""
    methods, targets = (list(dict.fromkeys(record[key] for record in records)) for key in ("method", "target"))

    def mean(metric: str, method: str, target: str | None = None) -> float:
        own = (record for record in records if record["method"] == method and target in (None, record["target"]))
        return 100 * fmean(record[metric] for record in own if record[metric] is not None)

    def closed(method: str) -> str:
        start, own, fitted = (
            np.mean([[r["brier"], *r["brier_draws"]] for r in records if r["method"] == name], axis=0)
            for name in (_START, method, _FITTED)
        )
        if start[0] <= fitted[0]:
            return "no gap"
        share, *draws = (start - own) / np.maximum(start - fitted, 1e-9)
        return "{:.0%} [{:.0%}, {:.0%}]".format(share, *np.quantile(draws, [0.025, 0.975]))

    rows = [
        [
            method,
            *(f"{mean('brier', method, target):.1f}" for target in targets),
            " / ".join(f"{mean(metric, method):.1f}" for metric in _METRICS),
            closed(method),
        ]
        for method in methods
    ]
    return markdown_table(["method", *(f"Brier: {target}" for target in targets), "mean", "Brier gap closed"], rows)
