"""Find the confidence above which an error rate is guaranteed."""

import logging

from rapcal_hf.calibration.abstention import CertifiedThreshold, certify_threshold
from rapcal_hf.data import Data, ReadOptions, Table, read_table
from rapcal_hf.data.splits import question_key

logger = logging.getLogger(__name__)


def threshold(
    data: Data, *, max_error: float, confidence_level: float = 0.9, options: ReadOptions | None = None
) -> CertifiedThreshold:
    """Certify the lowest threshold at which at most `max_error` of the kept answers are wrong.

    Args:
        data: Rows with `confidence` and a true `correct`, drawn at random from where the model will be used.
            Rows with a blank `correct` are left out.
        max_error: The error rate that answers with `confidence >= threshold` may have.
        confidence_level: The chance, over the draw of the rows, that the promise holds.
        options: How to read `data`.
    """
    table = read_table(data, options)
    labelled = table.select(index for index, row in enumerate(table) if row.get("correct") is not None)
    if not labelled:
        hint = "A guarantee needs true labels: mark the rows of `rapcal pick`, or run `rapcal grade`."
        table.require("correct", hint=hint)
    labelled.require("confidence", hint="`rapcal score` gives each prediction a confidence.")
    confidence, correct = ([row[column] for row in labelled] for column in ("confidence", "correct"))
    result = certify_threshold(confidence, correct, max_error, confidence_level)
    if len(labelled) < len(table):
        logger.warning(
            "Left out %s unlabelled of %s rows. The guarantee needs the labelled ones to be a random sample.",
            f"{len(table) - len(labelled):,}",
            f"{len(table):,}",
        )
    _warn_of_broken_assumptions(labelled)
    return result


def _warn_of_broken_assumptions(labelled: Table) -> None:
    if seen := sum("seen_in_training" in (row.get("flags") or ()) for row in labelled):
        logger.warning(
            "The head was trained on %s of the %s labelled rows (flag seen_in_training), so the guarantee "
            "does not hold. Use rows that it has not seen.",
            f"{seen:,}",
            f"{len(labelled):,}",
        )
    questions = [question_key(row) for row in labelled if row.get("question") or row.get("messages")]
    if repeats := len(questions) - len(set(questions)):
        logger.warning(
            "%s of the %s labelled rows repeat an earlier question. The guarantee counts each row as a "
            "separate draw: if they are copies, or several answers to one asking, keep one row of each.",
            f"{repeats:,}",
            f"{len(labelled):,}",
        )
