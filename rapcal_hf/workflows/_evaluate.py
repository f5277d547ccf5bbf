"""Measure how good a table's confidences are."""

import logging
import os
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from rapcal_hf._atomic import atomic_file
from rapcal_hf._checks import Floats
from rapcal_hf.data import Data, ReadOptions, Table, read_table
from rapcal_hf.data.journal import claim
from rapcal_hf.data.output import check_output
from rapcal_hf.data.splits import few_groups_warning, groups_of
from rapcal_hf.data.values import PARSERS, BadValue
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.summary import Summary, summarize
from rapcal_hf.grading.graders import GraderSpec, get_grader
from rapcal_hf.grading.rows import can_grade, grade_rows
from rapcal_hf.workflows._samples import marked_rows, scoring_head, seen_in_training

logger = logging.getLogger(__name__)

_FEW_ROWS = 100
_MOST_BINS = 1000


class Evaluation(Summary):
    """What `evaluate` returns: the figures, and what should be known of the rows behind them."""

    scored_by: str | None
    unlabelled: int
    seen_in_training: int
    graded_with: str | None
    warnings: list[str]


def evaluate(
    data: Data,
    *,
    report: str | os.PathLike[str] | None = None,
    score: str = "confidence",
    compare: Sequence[str] = (),
    grader: GraderSpec = "default",
    n_bins: int = 10,
    n_resamples: int | None = None,
    seed: int = 0,
    options: ReadOptions | None = None,
) -> Evaluation:
    """Return `calibration_metrics`' figures for the labelled rows, with 95% intervals and baselines.

    Beside them are `intervals`, `ece_noise_floor`, `baselines` (one for each compared column), `constant` (the
    score that gives every row the accuracy) and `beats_constant`. Intervals resample the rows of a `group`
    together. Confidences from several heads (`scored_by`) are refused.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        report: An HTML file to write the report to.
        score: The column to evaluate.
        compare: Other columns of probabilities to set beside it. `likelihood` is added if it is there.
        grader: Grades `prediction` against `answers` if no row has a `correct`.
        n_bins: The number of equal-width bins for ECE.
        n_resamples: The number of bootstrap resamples. By default 1,000, and fewer past 100,000 rows.
        seed: Seeds the resamples.
        options: How to read `data`.

    >>> summary = evaluate([{"confidence": 0.9, "correct": True}, {"confidence": 0.2, "correct": False}] * 50)
    >>> round(summary["brier"], 3), summary["constant"]["brier"], summary["beats_constant"]
    (0.025, 0.25, True)
    """
    if n_bins > _MOST_BINS:
        raise InputError(f"Expected at most {_MOST_BINS:,} bins, found {n_bins:,}. The usual number is 10.")
    check_output(report, inputs=data, suffixes=(".html", ".htm"))
    with claim(report):
        table = read_table(data, options)
        labelled, graded_with = _labelled_rows(table, grader)
        if graded_with:
            logger.info("No row has a `correct`, so the predictions were graded with the %s grader.", graded_with)

        names = [score, *([compare] if isinstance(compare, str) else compare)]
        scores = {name: _probabilities(labelled, name) for name in dict.fromkeys(names)}
        scored_by = scoring_head(labelled) if "confidence" in scores else None
        with_likelihood = sum(row.get("likelihood") is not None for row in labelled)
        if with_likelihood == len(labelled) and "likelihood" not in scores:
            scores["likelihood"] = _probabilities(labelled, "likelihood")
        correct = np.array([row["correct"] for row in labelled], dtype=float)

        summary: Evaluation = {
            **summarize(scores, correct, n_bins, groups=groups_of(labelled), n_resamples=n_resamples, seed=seed),
            "scored_by": scored_by if score == "confidence" else None,
            "unlabelled": len(table) - len(labelled),
            "seen_in_training": seen_in_training(labelled),
            "graded_with": graded_with,
            "warnings": [],
        }
        summary["warnings"] = _warnings(summary, with_likelihood, few_groups_warning(labelled))
        for warning in summary["warnings"]:
            logger.warning("%s", warning)

        if report is not None:
            _write_report(report, summary, scores, correct, labelled)
    return summary


def _write_report(
    report: str | os.PathLike[str], summary: Evaluation, scores: dict[str, Floats], correct: Floats, table: Table
) -> None:
    from rapcal_hf.evaluation.report import render_report  # matplotlib is slow to import.

    # A report gets passed around, and the folders above the file are nobody's business.
    source = PurePath(table.source).name if os.path.isfile(table.source) else table.source
    page = render_report(summary, scores, correct, table.rows, source=source, notes=summary["warnings"])
    with atomic_file(report) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _labelled_rows(table: Table, grader: GraderSpec) -> tuple[Table, str | None]:
    """Return the rows that have a label, and the grader's name if the labels had to be made."""
    if labelled := marked_rows(table):
        return labelled, None
    gradable = table.select(index for index, row in enumerate(table) if can_grade(row))
    if not gradable:
        table.require("correct", hint="Label some rows, or give `prediction` and `answers` to grade from.")
    decide = get_grader(grader)
    return grade_rows(gradable, decide), decide.name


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


def _warnings(summary: Evaluation, with_likelihood: int, few_groups: str | None) -> list[str]:
    n, seen, unlabelled = summary["n"], summary["seen_in_training"], summary["unlabelled"]
    conditions = [
        (
            seen,
            f"The head was trained on {seen:,} of the {n:,} rows (flag seen_in_training), so the figures "
            "flatter it. Evaluate on rows that it has not seen.",
        ),
        (unlabelled, f"Left out {unlabelled:,} unlabelled of {n + unlabelled:,} rows."),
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
