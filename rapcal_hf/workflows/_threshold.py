"""Find the confidence above which an error rate is guaranteed."""

import logging
from collections import Counter
from dataclasses import replace

from rapcal_hf.calibration.abstention import CertifiedThreshold, certify_threshold
from rapcal_hf.data import Data, ReadOptions, Row, Table, read_table
from rapcal_hf.data.splits import LARGEST_GROUP, few_groups_warning, group_of, groups_of, what_is_asked
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.spans import has_span_labels, scored_spans, span_unit
from rapcal_hf.workflows._marks import with_true_labels
from rapcal_hf.workflows._samples import Head, marked_rows, scoring_head, seen_in_training

logger = logging.getLogger(__name__)


def threshold(
    data: Data,
    *,
    max_error: float,
    confidence_level: float = 0.9,
    spans: bool = False,
    model: Head | None = None,
    options: ReadOptions | None = None,
) -> CertifiedThreshold:
    """Certify the lowest threshold at which at most `max_error` of the kept answers are wrong.

    The threshold holds for the head that scored the rows, which the result names. Rows of several heads are refused.

    Args:
        data: Rows with `confidence` and a true `correct`, drawn at random from where the model will be used.
            Rows that share a `group` count as one draw. A blank `correct` takes the mark of the same answer to the
            same question if nearly all else is marked; other blank rows are left out. Marks in `spans` or
            `error_spans` serve too, and so does the gold of a JSON reply or a choice.
        max_error: The error rate that answers with `confidence >= threshold` may have.
        confidence_level: The chance, over the draw of the rows, that the promise holds.
        spans: Find a threshold for sentences or JSON fields, not for whole replies. The spans of a reply count as
            one draw.
        model: The folder or Hub id of the head that will be used. Rows that it did not score are refused.
        options: How to read `data`.

    >>> rows = [{"confidence": 0.9, "correct": True}] * 60 + [{"confidence": 0.3, "correct": False}] * 40
    >>> result = threshold(rows, max_error=0.2)
    >>> result.threshold, result.share_kept
    (0.31, 0.6)
    """
    table = with_true_labels(read_table(data, options))
    labelled = marked_rows(table)
    if not labelled:
        hint = "A guarantee needs true labels: mark the rows of `rapcal pick`, or run `rapcal grade`."
        table.require("correct", hint=hint)
    labelled.require("confidence", hint="`rapcal score` gives each prediction a confidence.")
    scored_by, largest = scoring_head(labelled, model), _largest_group(labelled)
    judged = _span_rows(labelled) if spans else labelled.rows
    most_spans = max(len(scored_spans(row)) for row in labelled) if spans else 1
    confidence, correct = ([row[column] for row in judged] for column in ("confidence", "correct"))
    result = certify_threshold(
        confidence, correct, max_error, confidence_level, groups=groups_of(judged), largest_group=largest * most_spans
    )
    if len(labelled) < len(table):
        logger.warning(
            "Left out %s unlabelled of %s rows. The guarantee needs the labelled ones to be a random sample.",
            f"{len(table) - len(labelled):,}",
            f"{len(table):,}",
        )
    if largest > 1 and result.threshold is None:
        logger.warning(
            "These rows were held out a question or group at a time, and the head's data has one of %s rows, which "
            "the guarantee must allow to be wrong. A sample of rows from `rapcal pick` may give a threshold.",
            f"{largest:,}",
        )
    for doubt in _doubts(labelled):
        logger.warning("%s", doubt)
    return replace(result, scored_by=scored_by, unit=span_unit(labelled) if spans else "answer")


def _span_rows(replies: Table) -> list[Row]:
    """One row for each span. In a wrong reply, one without a label counts as wrong, which keeps the promise."""
    if not any(map(scored_spans, replies)):
        raise InputError(
            f"{replies.source} has no `spans` with a confidence. Score the rows with a head of --task chat or json, "
            "or leave out --spans."
        )
    if not has_span_labels(replies):
        raise InputError(
            f"The labels of {replies.source} do not say which spans are wrong. Give `error_spans`, gold `fields`, or "
            "a `correct` in each of the `spans`; or leave out --spans."
        )
    judged = [
        {**span, "group": f"group {group}" if (group := group_of(row)) else f"reply {index}"}
        for index, row in enumerate(replies)
        for span in scored_spans(row)
    ]
    if unknown := sum(span.get("correct") is None for span in judged):
        logger.warning("%s spans of wrong replies have no label, and count as wrong.", f"{unknown:,}")
    return [{**span, "correct": bool(span.get("correct"))} for span in judged]


def _largest_group(table: Table) -> int:
    """What a head's held-out rows say of the table that they were split from."""
    largest = 1
    for index, row in enumerate(table):
        # A copy in another format may hold the number as text, or as 3.0.
        if not (size := str(row.get(LARGEST_GROUP) or 1).removesuffix(".0")).isdecimal():
            raise InputError(f"{table.where(index)}: `{LARGEST_GROUP}` must be a number of rows, found {size!r}.")
        largest = max(largest, int(size))
    return largest


def _doubts(labelled: Table) -> list[str]:
    """What the rows show that may void the guarantee, and that only their owner can judge."""
    of_all, seen = f"of the {len(labelled):,} labelled rows", seen_in_training(labelled)
    alone = [row for row in labelled if group_of(row) is None]
    questions = Counter(filter(None, map(what_is_asked, alone)))
    repeats = questions.total() - len(questions)
    passages = Counter({what_is_asked(row): str(row["context"]) for row in alone if row.get("context")}.values())
    sharing = sum(count for count in passages.values() if count > 1)
    few_groups = few_groups_warning(labelled)
    conditions = [
        (few_groups, str(few_groups)),
        (
            seen,
            f"The head was trained on {seen:,} {of_all}, or on their questions (flag seen_in_training). If these are "
            "its training rows themselves, the guarantee does not hold: draw others with `rapcal pick --exclude`. "
            "If the questions were asked again, keep them, as they will be in use too.",
        ),
        (
            any("out_of_fold" in (row.get("flags") or ()) for row in labelled),
            "The head was corrected on these rows, and their confidences come from corrections that each left some "
            "out (flag out_of_fold), so the guarantee is only approximate. For a true one, score new rows with the "
            "head and mark a sample from `rapcal pick`.",
        ),
        (
            repeats,
            f"{repeats:,} {of_all} repeat an earlier question. Each counts as a draw, which is right if it was asked "
            "separately; do not remove repeats. If they are copies, or several answers to one asking, add "
            "--group-column question.",
        ),
        (
            sharing and len(passages) > 1,
            f"{sharing:,} {of_all} share a `context` with another question, and count as separate draws, so the "
            "guarantee is for these passages. For new ones, add --group-column context.",
        ),
    ]
    return [message for applies, message in conditions if applies]
