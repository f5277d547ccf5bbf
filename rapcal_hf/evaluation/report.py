"""The evaluation report: one HTML page that loads nothing from anywhere."""

import base64
import heapq
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from rapcal_hf import __version__
from rapcal_hf.evaluation import plots
from rapcal_hf.evaluation.curves import reliability_curve, risk_coverage_curve
from rapcal_hf.evaluation.metrics import Floats
from rapcal_hf.evaluation.summary import FIGURE_TITLES, by_score, percent, verdict
from rapcal_hf.grading.graders import question_text
from rapcal_hf.grading.reasoning import final_answer

_ERRORS_SHOWN = 15
_COVERAGES_SHOWN = (0.1, 0.25, 0.5, 0.75, 1.0)


def render_report(
    summary: Mapping[str, Any],
    scores: Mapping[str, Floats],
    correct: Floats,
    rows: Sequence[Mapping[str, Any]],
    *,
    source: str,
    notes: Sequence[str] = (),
) -> str:
    """Return the page for `summary = summarize(scores, correct)`. `rows` holds the text behind each score."""
    environment = Environment(
        loader=PackageLoader("rapcal_hf.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, thousands="{:,}".format)
    confidence, n_bins = scores[summary["score"]], summary["n_bins"]
    return environment.get_template("report.html.jinja").render(
        summary=summary,
        scores=by_score(summary),
        titles=FIGURE_TITLES,
        verdict=verdict,
        colours=plots.COLOURS,
        reliability=_data_uri(plots.reliability_figure(scores, correct, n_bins)),
        risk_coverage=_data_uri(plots.risk_coverage_figure(scores, correct)),
        bins=list(zip(*reliability_curve(confidence, correct, n_bins), strict=True)),
        cuts=_cuts(confidence, correct),
        errors=_confident_errors(confidence, correct, rows),
        source=source,
        notes=notes,
        version=__version__,
    )


def _data_uri(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.to_svg(figure).encode()).decode()


def _cuts(confidence: Floats, correct: Floats) -> list[tuple[float, ...]]:
    curve = risk_coverage_curve(confidence, correct)
    return [tuple(part[i] for part in curve) for i in np.unique(np.searchsorted(curve.coverage, _COVERAGES_SHOWN))]


def _confident_errors(confidence: Floats, correct: Floats, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    wrong = np.flatnonzero(correct == 0)
    if len(wrong) > _ERRORS_SHOWN:
        wrong = wrong[confidence[wrong] >= np.sort(confidence[wrong])[-_ERRORS_SHOWN]]
    errors = (
        {
            "confidence": confidence[i],
            "id": str(rows[i].get("id") or ""),
            "question": question_text(rows[i]),
            "prediction": final_answer(rows[i].get("prediction") or ""),
            "answers": list(rows[i].get("answers") or ()),
        }
        for i in wrong.tolist()
    )
    # Ties go by their text, so that the page does not depend on the order of the rows.
    return heapq.nsmallest(_ERRORS_SHOWN, errors, key=lambda error: (-error["confidence"], *error.values()))
