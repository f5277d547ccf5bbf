"""The evaluation report."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rapcal_hf.calibration.groups import Groups
from rapcal_hf.core.checks import Floats
from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.data.splits import AnyRow, groups_of
from rapcal_hf.evaluation import plots
from rapcal_hf.evaluation.choices import ChoiceSummary
from rapcal_hf.evaluation.curves import RiskCoverageCurve, reliability_curve, risk_coverage_curve
from rapcal_hf.evaluation.pages import render_page
from rapcal_hf.evaluation.shading import least_sure
from rapcal_hf.evaluation.spans import LabelledSpans, SpanSummary, figures_by_name, scored_spans, span_unit
from rapcal_hf.evaluation.summary import FIGURE_TITLES, Summary, by_score, comparisons, constant_sentence
from rapcal_hf.grading.graders import question_text

_ERRORS_SHOWN = 15
_CONFUSIONS_SHOWN = 30
_MOST_LISTED = 300
_COVERAGES_SHOWN = (0.1, 0.25, 0.5, 0.75, 1.0)


class _Error(NamedTuple):
    confidence: float
    id: str
    question: str
    prediction: str
    answers: list[str]


def render_report(
    summary: Summary | None,
    scores: Mapping[str, Floats],
    correct: Floats,
    rows: Sequence[AnyRow],
    *,
    source: str,
    notes: Sequence[str] = (),
    replies: Sequence[AnyRow] = (),
    spans: tuple[SpanSummary, LabelledSpans] | None = None,
    choices: ChoiceSummary | None = None,
) -> str:
    """Return the page for `summary = summarize(scores, correct)`, which is None if no row has a label.

    Args:
        rows: The text behind each score.
        source, notes: The name of the data, and warnings to put first.
        replies: All scored rows, labelled or not. The least sure are shown, if they have spans or no labels.
        spans: The figures of the labelled spans, and those spans.
        choices: The figures of the options.
    """
    score, unit = next(iter(scores)), span_unit(replies)
    shown = replies if summary is None or any(map(scored_spans, replies)) else ()
    confusion = choices["confusion"] if choices else {}
    mistakes = Counter({(gold, to): n for gold in confusion for to, n in confusion[gold].items() if to != gold})
    return render_page(
        "report",
        source=source,
        notes=notes,
        score=score,
        scored_by=summary and summary.get("scored_by"),
        graded_with=summary and summary.get("graded_with"),
        titles=FIGURE_TITLES,
        most_listed=_MOST_LISTED,
        rows=summary and _figures(summary, scores, correct, groups_of(rows), "answer"),
        errors=_confident_errors(scores[score], correct, rows),
        unit=unit,
        spans=spans and _figures(spans[0], spans[1].scores, spans[1].correct, spans[1].groups, unit),
        by_name=spans[0]["by_name"] if spans else figures_by_name(replies),
        choices=choices,
        confusions=mistakes.most_common(_CONFUSIONS_SHOWN),
        replies=least_sure(shown, score),
        n_scored=len(shown),
        mean_confidence=np.mean([row[score] for row in shown]) if shown else None,
    )


def _figures(
    summary: Summary, scores: Mapping[str, Floats], correct: Floats, groups: Groups | None, unit: str
) -> dict[str, object]:
    confidence, n_bins = scores[summary["score"]], summary["n_bins"]
    return {
        "summary": summary,
        "scores": by_score(summary),
        "comparisons": comparisons(summary),
        "against_constant": constant_sentence("This score", summary, summary["constant"]["differences"], unit),
        "reliability": plots.reliability_figure(scores, correct, n_bins, groups=groups),
        "risk_coverage": plots.risk_coverage_figure(scores, correct, groups=groups),
        "bins": list(zip(*reliability_curve(confidence, correct, n_bins, groups=groups), strict=True)),
        "cuts": _cuts(risk_coverage_curve(confidence, correct, groups=groups)),
    }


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
