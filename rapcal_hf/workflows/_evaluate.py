"""Measure the calibration and ranking of a table's confidences."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rapcal_hf.core.checks import Floats
from rapcal_hf.data import Data, ReadOptions, Row, Table, read_table
from rapcal_hf.data.labels import for_each_row
from rapcal_hf.data.plain import is_blank
from rapcal_hf.data.splits import few_groups_warning, groups_of
from rapcal_hf.data.values import PARSERS, BadValue
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.evidence import evidence_in
from rapcal_hf.evaluation.spans import (
    LabelledSpans,
    has_span_labels,
    hides_its_error,
    is_unscored_refusal,
    reply_overlap,
)
from rapcal_hf.evaluation.summary import summarize
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.annotations import with_annotations
from rapcal_hf.tasks.choosing import scoring_task, span_unit
from rapcal_hf.tasks.labelling import with_evaluation_labels
from rapcal_hf.tasks.registry import task_reports
from rapcal_hf.workflows._reports import Report, claim_report, public_name, write_report
from rapcal_hf.workflows._samples import answered_rows, labelled_rows, scoring_head, seen_in_training

logger = logging.getLogger(__name__)

_FEW_ROWS = 100
_MOST_BINS = 1000


def evaluate(
    data: Data,
    *,
    report: Report | None = None,
    score: str = "confidence",
    compare: Sequence[str] = (),
    grader: GraderSpec = "default",
    task: str | None = None,
    n_bins: int = 10,
    n_resamples: int | None = None,
    seed: int = 0,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Row:
    """Return `calibration_metrics` for the labelled rows, with 95% intervals and baselines.

    The result also has `intervals`, `ece_noise_floor`, `baselines` (one for each compared column), `constant` (the
    score that gives every row the accuracy), `beats_constant` and `warnings`. Intervals resample the rows of a
    `group` together. Confidences from several heads (`scored_by`) are rejected.

    If the rows allow it, `spans` has the same metrics for labelled spans, and `choices` those of `choice_probs`.
    Refusals have a confidence of 0 by rule, so they are excluded from all metrics and counted in `refusals`.
    Unlabelled rows can still get a `report`; `n` is then 0, and the only metric is `mean_confidence`.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        report: An HTML file to write the report to.
        score: The column to evaluate.
        compare: Other columns of probabilities to compare with. `likelihood` is added if it is there, and
            `word_overlap` if every row has a `context`.
        grader: Grades `prediction` against `answers` if no row has a `correct`.
        task: The task that grades the rows. By default, the one that scored the rows.
        n_bins: The number of equal-width bins for ECE.
        n_resamples: The number of bootstrap resamples. By default 1,000, and fewer past 100,000 rows.
        seed: Seeds the resamples.
        options: How to read `data`.
        force: Whether `report` may overwrite a file that is not an earlier report.

    >>> summary = evaluate([{"confidence": 0.9, "correct": True}, {"confidence": 0.2, "correct": False}] * 50)
    >>> round(summary["brier"], 3), summary["constant"]["brier"], summary["beats_constant"]
    (0.025, 0.25, True)
    """
    if n_bins > _MOST_BINS:
        raise InputError(f"Expected at most {_MOST_BINS:,} bins, found {n_bins:,}. The usual number is 10.")
    with claim_report(report, data, force=force):
        warnings: list[str] = []
        table = with_annotations(answered_rows(read_table(data, options), warnings.append))
        table, graded_with = with_evaluation_labels(table, Task.named(task) if task else scoring_task(table), grader)
        with_label = labelled_rows(table)
        answers, labelled = _without_refusals(table), _without_refusals(with_label)
        spans = LabelledSpans.of(answers) if score == "confidence" and has_span_labels(answers) else None
        if not labelled and spans is None and report is None:
            hint = "Label some rows, give `prediction` and `answers` to grade from, or add --report to read them."
            table.require("correct", hint=hint)

        names = list(dict.fromkeys([score, *([compare] if isinstance(compare, str) else compare)]))
        scored_by = scoring_head(labelled or answers) if "confidence" in names else None
        scores, result = _scores(labelled, names), Row()
        measure = partial(summarize, n_bins=n_bins, n_resamples=n_resamples, seed=seed)
        if labelled:
            result |= measure(scores, [row["correct"] for row in labelled], groups=groups_of(labelled))
        else:
            result |= {"n": 0, "mean_confidence": float(_probabilities(answers, score).mean())}
        result |= {
            "scored_by": scored_by if score == "confidence" else None,
            "unlabelled": len(table) - len(with_label),
            "seen_in_training": seen_in_training(labelled),
            "graded_with": graded_with,
            "warnings": warnings,
        }
        if len(answers) < len(table):
            labels = [row["correct"] for row in with_label if is_unscored_refusal(row)]
            result["refusals"] = {"n": len(table) - len(answers), "labelled": len(labels), "right": sum(labels)}
        if spans is not None:
            metrics = measure(spans.scores, spans.correct, groups=spans.groups)
            result["spans"] = {**metrics, "n_replies": spans.n_replies}
        for own in task_reports():
            own.add_metrics(result, answers, labelled, n_bins)
        result["warnings"] += _warnings(result, labelled, len(table))
        if report is not None:
            result["warnings"] += _evidence_warnings(answers)
        for warning in result["warnings"]:
            logger.warning("%s", warning)

        if report is not None:
            from rapcal_hf.evaluation.report import render_report  # matplotlib is slow to import.

            scored = answers.select(index for index, row in enumerate(answers) if not is_blank(row.get(score)))
            replies = [{**row, score: p} for row, p in zip(scored, _probabilities(scored, score), strict=True)]
            sections = {own.template: own.template_context(result, replies) for own in task_reports() if own.template}
            source, unit = public_name(table), span_unit(scored)
            page = render_report(result, scores, labelled, replies, spans, source=source, unit=unit, sections=sections)
            write_report(report, page, table)
    return result


def _without_refusals(table: Table) -> Table:
    """A correct refusal would count as the worst of calibration errors, and a wrong one would inflate the AUROC."""
    answers = [index for index, row in enumerate(table) if not is_unscored_refusal(row)]
    if table and not answers:
        raise InputError(f"All {len(table):,} rows to evaluate in {table.source} are refusals, which no head judges.")
    return table if len(answers) == len(table) else table.select(answers)


def _scores(table: Table, names: Sequence[str]) -> dict[str, Floats]:
    """The named columns, then the baselines that can be computed for every row."""
    scores = {name: _probabilities(table, name) for name in names}
    if "likelihood" not in scores and all(row.get("likelihood") is not None for row in table):
        scores["likelihood"] = _probabilities(table, "likelihood")
    if "word_overlap" not in scores and all(row.get("context") and row.get("prediction") is not None for row in table):
        scores["word_overlap"] = np.array([reply_overlap(row) for row in table])
    return scores


def _probabilities(table: Table, column: str) -> Floats:
    def probability(row: Row) -> object:
        try:
            return PARSERS["confidence"](row.get(column))
        except BadValue as error:
            raise BadValue(f"`{column}` {error}") from None

    if None in (values := for_each_row(table, probability)):
        hint = "`rapcal score` gives each prediction a confidence." if column == "confidence" else ""
        table.require(column, hint=hint)
    return np.array(values)


def _evidence_warnings(table: Table) -> Iterator[str]:
    faults = []
    for number, row in zip(table.numbers, table, strict=True):
        try:
            evidence_in(row)
        except BadValue as error:
            faults.append(f"{public_name(table)}, row {number}: {error}")
    if faults:
        yield (
            f"The report leaves out the evidence of {len(faults):,} of the rows, since it does not fit their context. "
            f"If that has changed, score them again. The first is {faults[0]}."
        )


def _warnings(result: Row, labelled: Table, n_rows: int) -> Iterator[str]:
    n, refusals = len(labelled), result.get("refusals")
    if seen := result["seen_in_training"]:
        yield (
            f"The head was trained on {seen:,} of the {n:,} rows (flag seen_in_training), so the metrics are too "
            "optimistic. Evaluate on rows that it has not seen."
        )
    if n and result["unlabelled"]:
        yield f"Left out {result['unlabelled']:,} unlabelled of {n_rows:,} rows."
    if 0 < (with_likelihood := sum(row.get("likelihood") is not None for row in labelled)) < n:
        yield f"Left out the likelihood baseline: only {with_likelihood:,} of the {n:,} rows have one."
    if n and result["auroc"] is None:
        yield f"Every answer is {'correct' if result['accuracy'] else 'wrong'}, so there is no AUROC."
    if 0 < n < _FEW_ROWS:
        yield f"With fewer than {_FEW_ROWS} labelled rows, the metrics and their intervals are rough."
    if few_groups := few_groups_warning(labelled):
        yield few_groups
    if refusals:
        right = f" Of the {refusals['labelled']:,} with a label, {refusals['right']:,} were correct to decline."
        yield (
            f"{refusals['n']:,} of the rows decline to answer (flag refused). Their confidence is 0 by rule, so they "
            f"are left out.{right if refusals['labelled'] else ''}"
        )
    if hidden := sum(map(hides_its_error, labelled)):
        effect = "so the spans look more accurate than they are" if "spans" in result else "so spans get no metrics"
        yield (
            f"{hidden:,} wrong replies do not say which span is wrong, {effect}. Give them `error_spans`, or a "
            "`correct` in each of their `spans`."
        )
