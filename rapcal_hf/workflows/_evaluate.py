"""Measure how good a table's confidences are."""

import logging
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

import numpy as np

from rapcal_hf.core.checks import Floats
from rapcal_hf.data import Data, ReadOptions, Table, read_table
from rapcal_hf.data.labels import for_each_row
from rapcal_hf.data.plain import is_blank
from rapcal_hf.data.splits import few_groups_warning, groups_of
from rapcal_hf.data.values import PARSERS, BadValue
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.choices import Choice, ChoiceSummary, summarize_choices
from rapcal_hf.evaluation.spans import (
    LabelledSpans,
    SpanSummary,
    has_span_labels,
    hides_its_error,
    is_void_refusal,
    reply_overlap,
)
from rapcal_hf.evaluation.summary import Summary, summarize
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.tasks import Task
from rapcal_hf.workflows._marks import answered_rows, scoring_task, with_gold_labels, with_marks
from rapcal_hf.workflows._reports import Report, claim_report, public_name, write_report
from rapcal_hf.workflows._samples import marked_rows, scoring_head, seen_in_training

logger = logging.getLogger(__name__)

_FEW_ROWS = 100
_MOST_BINS = 1000


class Refusals(TypedDict):
    """The rows that decline to answer: how many they are, have a label, and are right to decline."""

    n: int
    labelled: int
    right: int


class Findings(TypedDict):
    """What `evaluate` returns beside the figures of whole replies. Rows without spans or options lack those keys."""

    scored_by: str | None
    unlabelled: int
    seen_in_training: int
    graded_with: str | None
    warnings: list[str]
    spans: NotRequired[SpanSummary]
    choices: NotRequired[ChoiceSummary]
    refusals: NotRequired[Refusals]


class Evaluation(Summary, Findings):
    """What `evaluate` returns: the figures, and what should be known of the rows behind them."""


class Unmeasured(Findings):
    """What `evaluate` returns if no whole reply has a label."""

    n: Literal[0]
    mean_confidence: float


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
) -> Evaluation | Unmeasured:
    """Return `calibration_metrics`' figures for the labelled rows, with 95% intervals and baselines.

    Beside them are `intervals`, `ece_noise_floor`, `baselines` (one for each compared column), `constant` (the
    score that gives every row the accuracy) and `beats_constant`. Intervals resample the rows of a `group`
    together. Confidences from several heads (`scored_by`) are refused.

    `spans` has the same figures for labelled spans, and `choices` those of `choice_probs`. Refusals, whose confidence
    is 0 by rule, are counted under `refusals` and are in no figure. Rows without any label can still have a `report`.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        report: An HTML file to write the report to.
        score: The column to evaluate.
        compare: Other columns of probabilities to set beside it. `likelihood` is added if it is there, and
            `word_overlap` if every row has a `context`.
        grader: Grades `prediction` against `answers` if no row has a `correct`.
        task: The task whose way of grading is used. By default, the one whose columns the rows have.
        n_bins: The number of equal-width bins for ECE.
        n_resamples: The number of bootstrap resamples. By default 1,000, and fewer past 100,000 rows.
        seed: Seeds the resamples.
        options: How to read `data`.
        force: Whether `report` may replace a page that is no earlier report.

    >>> summary = evaluate([{"confidence": 0.9, "correct": True}, {"confidence": 0.2, "correct": False}] * 50)
    >>> round(summary["brier"], 3), summary["constant"]["brier"], summary["beats_constant"]
    (0.025, 0.25, True)
    """
    if n_bins > _MOST_BINS:
        raise InputError(f"Expected at most {_MOST_BINS:,} bins, found {n_bins:,}. The usual number is 10.")
    with claim_report(report, data, force=force):
        table, graded_with = _with_labels(with_marks(answered_rows(read_table(data, options))), task, grader)
        marked = marked_rows(table)
        answers, labelled = _without_refusals(table), _without_refusals(marked)
        spans = LabelledSpans.of(answers) if score == "confidence" and has_span_labels(answers) else None
        if not labelled and spans is None and report is None:
            hint = "Label some rows, give `prediction` and `answers` to grade from, or add --report to read them."
            table.require("correct", hint=hint)

        names = list(dict.fromkeys([score, *([compare] if isinstance(compare, str) else compare)]))
        scored_by = scoring_head(labelled or answers) if "confidence" in names else None
        findings: Findings = {
            "scored_by": scored_by if score == "confidence" else None,
            "unlabelled": len(table) - len(marked),
            "seen_in_training": seen_in_training(labelled),
            "graded_with": graded_with,
            "warnings": [],
        }
        if len(answers) < len(table):
            labels = [row["correct"] for row in marked if is_void_refusal(row)]
            findings["refusals"] = {"n": len(table) - len(answers), "labelled": len(labels), "right": sum(labels)}
        if spans is not None:
            findings["spans"] = spans.summary(n_bins, n_resamples, seed)
        if choices := _choices(labelled, findings["warnings"]):
            findings["choices"] = summarize_choices(choices)

        scores, correct = _scores(labelled, names), np.array([row["correct"] for row in labelled], dtype=float)
        summary: Evaluation | None = None
        if labelled:
            groups = groups_of(labelled)
            figures = summarize(scores, correct, n_bins, groups=groups, n_resamples=n_resamples, seed=seed)
            summary = {**figures, **findings}
            findings["warnings"] += _warnings_of_rows(summary, labelled)
        findings["warnings"] += _warnings_of_parts(findings, labelled)
        for warning in findings["warnings"]:
            logger.warning("%s", warning)
        result = summary or _unmeasured(findings, _probabilities(answers, score))

        if report is not None:
            from rapcal_hf.evaluation.report import render_report  # matplotlib is slow to import.

            scored = answers.select(index for index, row in enumerate(answers) if not is_blank(row.get(score)))
            page = render_report(
                summary,
                scores,
                correct,
                labelled.rows,
                source=public_name(table),
                notes=findings["warnings"],
                replies=[{**row, score: p} for row, p in zip(scored, _probabilities(scored, score), strict=True)],
                spans=None if spans is None else (findings["spans"], spans),
                choices=findings.get("choices"),
            )
            write_report(report, page, table)
    return result


def _with_labels(table: Table, task: str | None, grader: GraderSpec) -> tuple[Table, str | None]:
    """Return the rows with what labels they can have, and the grader's name if all had to be made."""
    task, has_labels = task or scoring_task(table), any(row.get("correct") is not None for row in table)
    # Gold `fields` say which field is wrong, which a given `correct` does not.
    if has_labels and task != "json":
        return table, None
    table = with_gold_labels(table, task, grader)
    if has_labels or task == "json" or all(row.get("correct") is None for row in table):
        return table, None
    name = Task.named(task).grader_for(grader).name
    logger.info("No row has a `correct`, so the predictions were graded with the %s grader.", name)
    return table, name


def _without_refusals(table: Table) -> Table:
    """A right refusal would count as the worst of calibration errors, and a wrong one would flatter the ranking."""
    answers = [index for index, row in enumerate(table) if not is_void_refusal(row)]
    if table and not answers:
        raise InputError(f"All {len(table):,} rows to evaluate in {table.source} are refusals, which no head judges.")
    return table if len(answers) == len(table) else table.select(answers)


def _scores(table: Table, names: Sequence[str]) -> dict[str, Floats]:
    """The named columns, then the baselines that every row allows."""
    scores = {name: _probabilities(table, name) for name in names}
    if "likelihood" not in scores and all(row.get("likelihood") is not None for row in table):
        scores["likelihood"] = _probabilities(table, "likelihood")
    if "word_overlap" not in scores and all(row.get("context") and row.get("prediction") is not None for row in table):
        scores["word_overlap"] = np.array([reply_overlap(row) for row in table])
    return scores


def _choices(table: Table, warnings: list[str]) -> list[Choice]:
    """The choices that have a gold option. A `choice_probs` that cannot be read may be the user's own column."""
    with_options = table.select(index for index, row in enumerate(table) if row.get("choice_probs") is not None)
    try:
        return [choice for choice in for_each_row(with_options, Choice.of) if choice and choice.right]
    except InputError as error:
        warnings.append(f"Left out the figures of the options. {error}")
        return []


def _unmeasured(findings: Findings, confidences: Floats) -> Unmeasured:
    return {"n": 0, "mean_confidence": float(confidences.mean()), **findings}


def _probabilities(table: Table, column: str) -> Floats:
    values = []
    for index, row in enumerate(table):
        try:
            values.append(PARSERS["confidence"](row.get(column)))
        except BadValue as error:
            raise InputError(f"{table.where(index)}: `{column}` {error}.") from None
    if None in values:
        hint = "`rapcal score` gives each prediction a confidence." if column == "confidence" else ""
        table.require(column, hint=hint)
    return np.array(values)


def _warnings_of_parts(findings: Findings, labelled: Table) -> list[str]:
    warnings = []
    if refusals := findings.get("refusals"):
        right = f" Of the {refusals['labelled']:,} with a label, {refusals['right']:,} were right to decline."
        warnings.append(
            f"{refusals['n']:,} of the rows decline to answer (flag refused). Their confidence is 0 by rule, so they "
            f"are left out.{right if refusals['labelled'] else ''}"
        )
    if hidden := sum(map(hides_its_error, labelled)):
        effect = "so the spans look more accurate than they are" if "spans" in findings else "so spans get no figures"
        warnings.append(
            f"{hidden:,} wrong replies do not say which span is wrong, {effect}. Give them `error_spans`, or a "
            "`correct` in each of their `spans`."
        )
    return warnings


def _warnings_of_rows(summary: Evaluation, labelled: Table) -> list[str]:
    with_likelihood = sum(row.get("likelihood") is not None for row in labelled)
    few_groups = few_groups_warning(labelled)
    n, seen, unlabelled = summary["n"], summary["seen_in_training"], summary["unlabelled"]
    total = n + unlabelled + (summary["refusals"]["labelled"] if "refusals" in summary else 0)
    conditions = [
        (
            seen,
            f"The head was trained on {seen:,} of the {n:,} rows (flag seen_in_training), so the figures "
            "flatter it. Evaluate on rows that it has not seen.",
        ),
        (unlabelled, f"Left out {unlabelled:,} unlabelled of {total:,} rows."),
        (
            0 < with_likelihood < n,
            f"Left out the likelihood baseline: only {with_likelihood:,} of the {n:,} rows have one.",
        ),
        (
            summary["auroc"] is None,
            f"Every answer is {'right' if summary['accuracy'] else 'wrong'}, so there is no AUROC.",
        ),
        (
            n < _FEW_ROWS,
            f"With fewer than {_FEW_ROWS} labelled rows, the figures and their intervals are rough.",
        ),
        (few_groups, str(few_groups)),
    ]
    return [message for applies, message in conditions if applies]
