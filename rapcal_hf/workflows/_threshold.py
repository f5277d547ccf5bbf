"""Find the confidence above which an error rate is guaranteed."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rapcal_hf.calibration.abstention import USUAL_GROUP, CertifiedThreshold, certify_threshold
from rapcal_hf.core.checks import check_fraction
from rapcal_hf.data import Data, ReadOptions, Row, Table, read_table
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.splits import (
    CHOSEN_AMONG,
    LARGEST_GROUP,
    TRAINING_ROW,
    few_groups_warning,
    group_of,
    groups_of,
    prompt_key,
    with_passage_groups,
)
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.spans import first_scored_span, has_span_labels, reply_groups, scored_spans
from rapcal_hf.tasks.choosing import span_unit
from rapcal_hf.workflows._samples import (
    Head,
    labelled_rows,
    require_unseen,
    scoring_head,
    seen_in_training,
    with_true_labels,
)

logger = logging.getLogger(__name__)


def threshold(
    data: Data,
    *,
    max_error: float,
    confidence_level: float = 0.9,
    spans: bool = False,
    largest_group: int | None = None,
    same_passages: bool = False,
    model: Head | None = None,
    options: ReadOptions | None = None,
) -> CertifiedThreshold:
    """Certify the lowest threshold at which at most `max_error` of the kept answers are wrong.

    The threshold holds for the head that scored the rows, which the result names. Rows of several heads are rejected,
    and so are the head's training rows.

    Args:
        data: Rows with `confidence` and a true `correct`, drawn at random from the deployment traffic.
            Rows that share a `group` or a passage count as one sample. A blank `correct` takes the label of the
            same answer to the same question if nearly all else is labelled; other blank rows are left out. `spans`
            and `error_spans` serve too, and so does the gold of a JSON reply or a choice.
        max_error: The error rate that answers with `confidence >= threshold` may have.
        confidence_level: The chance, over the draw of the rows, that the guarantee holds.
        spans: Find a threshold for sentences or JSON fields, not for whole replies. The spans of a reply count as
            one sample.
        largest_group: The cap on one sample's weight in the guaranteed rate: by default 1 answer or span, or what a
            head's held-out rows say in their column `largest_group`.
        same_passages: Only these rows' passages will be used, so rows that share one count as independent.
        model: The folder or Hub id of the head that will be used. Rows that it did not score are rejected.
        options: How to read `data`.

    >>> rows = [{"confidence": 0.9, "correct": True}] * 60 + [{"confidence": 0.3, "correct": False}] * 40
    >>> result = threshold(rows, max_error=0.2)
    >>> result.threshold, result.share_kept
    (0.31, 0.6)
    """
    table = with_true_labels(read_table(data, options))
    labelled = labelled_rows(
        table, if_none="A guarantee needs true labels: label the rows of `rapcal pick`, or run `rapcal grade`."
    )
    labelled.require("confidence", hint="`rapcal score` gives each prediction a confidence.")
    scored_by, largest = scoring_head(labelled, model), _count_in(labelled, LARGEST_GROUP)
    require_unseen(labelled, model)
    grouped = labelled if same_passages else labelled.with_rows(with_passage_groups(labelled))
    judged = _span_rows(grouped) if spans else grouped.rows
    confidence, correct = ([row[column] for row in judged] for column in ("confidence", "correct"))
    cap = largest * USUAL_GROUP if spans and largest > 1 else largest
    # If these rows selected the best of several epochs, apply a Bonferroni correction.
    check_fraction(confidence_level, "confidence_level", ends=False)
    risk = (1 - confidence_level) / _count_in(labelled, CHOSEN_AMONG)
    result = certify_threshold(
        confidence,
        correct,
        max_error,
        1 - risk,
        groups=groups_of(judged),
        largest_group=cap if largest_group is None else largest_group,
        maybe_trained_on=[has_flag(row, TRAINING_ROW) for row in judged],
    )
    if len(labelled) < len(table):
        counts = f"{len(table) - len(labelled):,} unlabelled of {len(table):,} rows"
        logger.warning("Left out %s. The guarantee needs the labelled ones to be a random sample.", counts)
    if largest > 1 and largest_group is None and result.threshold is None:
        logger.warning(
            "These rows were held out by question or group, and the largest in the head's data has %s rows. The "
            "guarantee must allow for all of them being wrong. A sample from `rapcal pick` may give a threshold.",
            f"{largest:,}",
        )
    for caveat in _caveats(labelled, grouped):
        logger.warning("%s", caveat)
    unit = span_unit(labelled) if spans else "answer"
    return replace(result, confidence_level=float(confidence_level), scored_by=scored_by, unit=unit)


def _span_rows(replies: Table) -> list[Row]:
    """One row for each span. In a wrong reply, one without a label counts as wrong, which keeps the guarantee."""
    if first_scored_span(replies) is None:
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
        {**span, "flags": row.get("flags"), "group": group}
        for row, group in zip(replies, reply_groups(replies), strict=True)
        for span in scored_spans(row)
    ]
    if unknown := sum(span.get("correct") is None for span in judged):
        logger.warning("%s spans of wrong replies have no label, and count as wrong.", f"{unknown:,}")
    return [{**span, "correct": bool(span.get("correct"))} for span in judged]


def _count_in(table: Table, column: str) -> int:
    """The largest count in a column that a head's held-out rows carry, or 1 if it is absent."""
    largest = 1
    for index, row in enumerate(table):
        # A copy in another format may hold the number as text, or as 3.0.
        if not (size := str(row.get(column) or 1).removesuffix(".0")).isdecimal():
            raise InputError(f"{table.where(index)}: `{column}` must be a whole number, found {size!r}.")
        largest = max(largest, int(size))
    return largest


def _caveats(labelled: Table, grouped: Table) -> Iterator[str]:
    """Warnings about independence assumptions that only the user can verify."""
    of_all = f"of the {len(labelled):,} labelled rows"
    asked = (prompt_key(row, grouped.input_columns) for row in grouped if group_of(row) is None)
    questions = Counter(filter(None, asked))
    own = sum(has_flag(row, TRAINING_ROW) for row in labelled)
    if few_groups := few_groups_warning(labelled):
        yield few_groups
    if own:
        yield (
            f"The head was trained on {own:,} {of_all} (flag {TRAINING_ROW}), so a threshold must pass both with and "
            "without them. `rapcal pick --exclude` draws a sample that has none."
        )
    if again := seen_in_training(labelled) - own:
        yield (
            f"{again:,} {of_all} ask a question that the head learned from (flag seen_in_training). They count as "
            "later requests, which will occur in use too."
        )
    if repeats := questions.total() - len(questions):
        yield (
            f"{repeats:,} {of_all} repeat an earlier question. Each counts as a sample, which is right if it was "
            "asked separately; do not remove repeats. If they are copies, or several answers to one request, add "
            "--group-column question."
        )
    if joined := sum(group_of(row) != group_of(given) for row, given in zip(labelled, grouped, strict=True)):
        yield (
            f"{joined:,} {of_all} share a passage with another, and those of one passage count as one sample, so the "
            "guarantee holds for new passages. If only these passages will be asked about, add --same-passages."
        )
