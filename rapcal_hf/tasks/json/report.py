"""How the results of `json` are reported: with the metrics of each field."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from rapcal_hf.data import Row, Table
from rapcal_hf.data.splits import AnyRow
from rapcal_hf.evaluation.metrics import calibration_metrics
from rapcal_hf.evaluation.spans import first_scored_span, is_field, labelled_spans, scored_spans
from rapcal_hf.evaluation.summary import percent
from rapcal_hf.tasks.report import TaskReport

_ARRAY_INDEX = re.compile(r"(?<=/)\d+(?=/|\Z)")


class JsonReport(TaskReport):
    unit = "field"
    exact_gold = gold_labels_spans = True
    template = Path(__file__).with_name("report.html.jinja")

    def match(self, rows: Table) -> int:
        return 2 if is_field(first_scored_span(rows) or {}) else 0

    def add_metrics(self, result: Row, answers: Table, labelled: Table, n_bins: int) -> None:
        if "spans" in result:
            result["spans"]["by_name"] = metrics_by_field(filter(labelled_spans, answers), n_bins)

    def printed(self, result: Row) -> Iterator[list[list[str]]]:
        if fields := result.get("spans", {}).get("by_name"):
            lines = [
                [name, f"{field['labelled']:,}", percent(field["mean_confidence"]), percent(field["accuracy"])]
                for name, field in fields.items()
            ]
            yield [["Least confident fields", "Labelled", "Confidence", "Accuracy"], *lines]

    def template_context(self, result: Row, answers: Sequence[Row]) -> Mapping[str, object]:
        return {"fields": result["spans"]["by_name"] if "spans" in result else metrics_by_field(answers)}

    def usage(self, settings: Mapping[str, object]) -> str:
        shown = "print(answer.value, {span.name: span.confidence for span in answer.spans})"
        if "schema" in settings:
            return f'answer = model.answer("The text to take the fields from.")\n{shown}'
        return (
            'schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}\n'
            f'answer = model.answer("Ana has moved to Lima.", schema=schema)\n{shown}'
        )

    def check_arguments(self, settings: Mapping[str, object]) -> str:
        schema = "" if "schema" in settings else ', schema={"properties": {"city": {"type": "string"}}}'
        return f"""'{{"city": "Lima"}}', context="Ana has moved to Lima."{schema}"""


def metrics_by_field(rows: Iterable[Row], n_bins: int = 10) -> dict[str, Row]:
    """Return the metrics of each field, least confident first. The items of an array share a name.

    `n` and `mean_confidence` are of all its spans, and the other metrics of the `labelled` ones.

    >>> spans = [{"name": name, "confidence": 0.5} for name in ("/items/0/price", "/items/1/price", "/total")]
    >>> {name: metrics["n"] for name, metrics in metrics_by_field([{"spans": spans}]).items()}
    {'/items/*/price': 2, '/total': 1}
    """
    named = defaultdict(list)
    for row in rows:
        for span in filter(is_field, scored_spans(row)):
            named[_ARRAY_INDEX.sub("*", span["name"])].append(span)
    metrics = {name: _field_metrics(named[name], n_bins) for name in sorted(named)}
    return dict(sorted(metrics.items(), key=lambda item: item[1]["mean_confidence"]))


def _field_metrics(spans: Sequence[AnyRow], n_bins: int) -> Row:
    labelled = [span for span in spans if span.get("correct") is not None]
    confidence, correct = ([span[key] for span in labelled] for key in ("confidence", "correct"))
    found: Mapping[str, object] = calibration_metrics(confidence, correct, n_bins) if labelled else {}
    return {
        "n": len(spans),
        "mean_confidence": float(np.mean(sorted(span["confidence"] for span in spans))),
        "labelled": len(labelled),
        **{name: found.get(name) for name in ("accuracy", "ece", "auroc")},
    }
