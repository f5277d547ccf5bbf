"""The evaluation report: one HTML page that loads nothing from anywhere."""

import base64
import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from rapcal_hf import __version__
from rapcal_hf._checks import Floats
from rapcal_hf._reasoning import final_answer
from rapcal_hf.data.splits import AnyRow, groups_of
from rapcal_hf.evaluation import plots
from rapcal_hf.evaluation.curves import RiskCoverageCurve, reliability_curve, risk_coverage_curve
from rapcal_hf.evaluation.summary import FIGURE_TITLES, Summary, by_score, comparisons, constant_sentence, percent
from rapcal_hf.grading.graders import question_text

_ERRORS_SHOWN = 15
_COVERAGES_SHOWN = (0.1, 0.25, 0.5, 0.75, 1.0)


class _Error(NamedTuple):
    confidence: float
    id: str
    question: str
    prediction: str
    answers: list[str]


def render_report(
    summary: Summary,
    scores: Mapping[str, Floats],
    correct: Floats,
    rows: Sequence[AnyRow],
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
    confidence, n_bins, groups = scores[summary["score"]], summary["n_bins"], groups_of(rows)
    return environment.get_template("report.html.jinja").render(
        summary=summary,
        scores=by_score(summary),
        titles=FIGURE_TITLES,
        comparisons=comparisons(summary),
        against_constant=constant_sentence("This score", summary, summary["constant"]["differences"]),
        colours=plots.COLOURS,
        reliability=_data_uri(plots.reliability_figure(scores, correct, n_bins, groups=groups)),
        risk_coverage=_data_uri(plots.risk_coverage_figure(scores, correct, groups=groups)),
        bins=list(zip(*reliability_curve(confidence, correct, n_bins, groups=groups), strict=True)),
        cuts=_cuts(risk_coverage_curve(confidence, correct, groups=groups)),
        errors=_confident_errors(confidence, correct, rows),
        source=source,
        notes=notes,
        version=__version__,
    )


def _data_uri(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.to_svg(figure).encode()).decode()


def _cuts(curve: RiskCoverageCurve) -> list[tuple[float, ...]]:
    return [tuple(part[i] for part in curve) for i in np.unique(np.searchsorted(curve.coverage, _COVERAGES_SHOWN))]


def _confident_errors(confidence: Floats, correct: Floats, rows: Sequence[AnyRow]) -> list[_Error]:
    wrong = np.flatnonzero(correct == 0)
    if len(wrong) > _ERRORS_SHOWN:
        wrong = wrong[confidence[wrong] >= np.sort(confidence[wrong])[-_ERRORS_SHOWN]]
    errors = (
        _Error(
            confidence[i],
            str(rows[i].get("id") or ""),
            question_text(rows[i]),
            final_answer(rows[i].get("prediction") or ""),
            list(rows[i].get("answers") or ()),
        )
        for i in wrong.tolist()
    )
    # Ties go by their text, so that the page does not depend on the order of the rows.
    return heapq.nsmallest(_ERRORS_SHOWN, errors, key=lambda error: (-error.confidence, error))
