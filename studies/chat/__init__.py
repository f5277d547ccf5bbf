"""Confidences in chat replies and their sentences: from heads without the encoder, with and without labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.data import Row, Table
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.evaluation.intervals import resample
from studies.chat.cost import measure_cost
from studies.chat.scores import Reader, has_sentence_labels, labelled_replies, scores_by_method
from studies.chat.settings import ChatSettings, ReplySet

_RESAMPLES = 400


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. Traces are cached, so a second run only fits the heads."""
    settings = ChatSettings.read(config)
    reader_of = cache(partial(Reader, settings=settings, cache_dir=cache_dir))
    records: list[Record] = []
    parts = ["In percent. Intervals are of 95%, over groups."]
    for wanted in settings.sets:
        reader = reader_of(wanted.model or settings.model)
        rows = labelled_replies(wanted, reader, data_dir)
        found = _measure(rows, scores_by_method(rows, wanted, reader, settings.folds), wanted)
        records += found
        parts += _tables(found)
    if settings.cost:
        costs = measure_cost(settings.cost, reader_of(settings.model), data_dir)
        records += costs
        parts.append(markdown_table(["cost", ""], ([c["what"], f"{c['value']:.1f} {c['unit']}"] for c in costs)))
    return write_results(out, records, "\n\n".join(parts), {})


def _measure(rows: Table, scores: Mapping[str, Sequence[Row]], wanted: ReplySet) -> list[Record]:
    """Each method's metrics on the replies and, if every sentence has a label, on those."""
    units = {"replies": lambda row: [row]}
    if has_sentence_labels(rows):
        units = {"sentences": lambda row: row["spans"], **units}
    records = []
    for unit, parts_of in units.items():
        owners = [row for row in rows for _ in parts_of(row)]
        correct = np.array([part["correct"] for row in rows for part in parts_of(row)])
        values = {
            method: np.array([part["confidence"] for row in scored for part in parts_of(row)])
            for method, scored in scores.items()
        }
        measured = resample(values, correct, groups=[row["group"] for row in owners], n_resamples=_RESAMPLES)
        for method, metrics in {"constant": next(iter(measured.values())).constant(), **measured}.items():
            within = within_generators(values[method], correct, owners) if method in values else None
            about = {"set": Path(wanted.file).stem, "unit": unit, "method": method}
            interval = metrics.intervals()["auroc"]
            records.append({**about, **metrics.metrics(), "auroc_interval": interval, "auroc_within": within})
    return records


def within_generators(confidence: np.ndarray, correct: np.ndarray, rows: Sequence[Row]) -> float | None:
    """The AUROC over the pairs that one model wrote both of: its style alone tells much about a reply."""
    places = defaultdict(list)
    for index, row in enumerate(rows):
        places[row.get("generator")].append(index)
    pairs = [correct[own].sum() * (~correct[own]).sum() for own in places.values()]
    aurocs = [calibration_metrics(confidence[own], correct[own])["auroc"] or 0 for own in places.values()]
    return float(np.average(aurocs, weights=pairs)) if len(places) > 1 and any(pairs) else None


def _tables(records: Sequence[Record]) -> list[str]:
    def percent(*values: float | None) -> str:
        return " to ".join(f"{100 * value:.1f}" for value in values if value is not None) or "-"

    def cells(record: Record) -> list[str]:
        metrics = [percent(record[key]) for key in ("accuracy", "ece", "brier", "auroc")]
        interval = percent(*(record["auroc_interval"] or ()))
        return [record["method"], f"{record['n']:,}", *metrics, interval, percent(record["auroc_within"])]

    header = ["method", "n", "correct", "ECE", "Brier", "AUROC", "its interval", "within generators"]
    return [
        f"### {records[0]['set']}, {unit}\n\n"
        + markdown_table(header, (cells(record) for record in records if record["unit"] == unit))
        for unit in dict.fromkeys(record["unit"] for record in records)
    ]
