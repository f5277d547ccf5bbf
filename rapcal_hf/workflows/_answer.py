"""Answer the questions of a table."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from rapcal_hf.calibration._checks import check_fraction
from rapcal_hf.data import Data, ReadOptions, Row, Table
from rapcal_hf.data.grading import grade_rows
from rapcal_hf.data.output import check_output
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.grading import GraderSpec
from rapcal_hf.modeling.answers import with_answer
from rapcal_hf.modeling.engine import DEFAULT_BATCH_SIZE, Advance
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.training.labels import require_no_stray_labels
from rapcal_hf.workflows._grade import resolve_grader
from rapcal_hf.workflows._models import open_model
from rapcal_hf.workflows._streaming import checked_input, stream, with_confidence, without_seen_flag

logger = logging.getLogger(__name__)
_DERIVED = (
    "prediction",
    "correct",
    "likelihood",
    "token_probs",
    "raw_confidence",
    "confidence",
    "abstain",
    "flags",
)


def answer(
    data: Data,
    *,
    model: Any,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    min_confidence: float | None = None,
    grader: GraderSpec = "default",
    batch_size: int = DEFAULT_BATCH_SIZE,
    model_options: Mapping[str, Any] | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Any:
    """Add `prediction`, `likelihood` and `flags`; `correct` where there is gold; `confidence` if there is a head.

    Returns the rows in the kind of table that came in, or None if they were streamed to `out`.

    Args:
        data: A file, a Hub id, a list of dictionaries, a DataFrame or a Dataset.
        model: A head or a plain backbone, by name or loaded.
        out: The file to write. A run that was stopped goes on from its last finished chunk.
        overwrite: Replace given predictions, and drop every column derived from them. Otherwise they are kept.
        min_confidence: Adds `abstain`, true below this confidence.
        grader: Decides `correct`, as in `grade`.
        batch_size: How many rows are decoded at once.
        model_options: For `CalibratedCausalLM.from_pretrained`, such as `dtype`, `backbone` or `template`.
        options: How to read `data`.
        force: Whether `out` may be the input.
    """
    check_output(out, inputs=data, force=force)
    if min_confidence is not None:
        check_fraction(min_confidence, "min_confidence")
    decide, given = resolve_grader(grader), []

    def check(chunk: Table) -> None:
        chunk.require("question")
        if not overwrite:
            require_no_stray_labels(chunk)
            given.append(sum(row.get("prediction") is not None for row in chunk))

    rows, options, total = checked_input(data, options, check)
    if sum(given):
        logger.warning("Keeping the given predictions of %d rows. To replace them, add --overwrite.", sum(given))
    loaded = open_model(model, model_options)
    if not isinstance(loaded, CalibratedCausalLM):
        raise InputError(f"The head {model} has no backbone to answer with. Use it with `rapcal score`.")
    if min_confidence is not None and not loaded.head.is_trained:
        raise InputError("--min-confidence needs a head, and this is a plain backbone. Train one with `rapcal fit`.")

    def step(chunk: Table, advance: Advance) -> list[Row]:
        chunk = chunk.with_rows(row if keeps_prediction(row, overwrite) else unanswered(row) for row in chunk)
        found = loaded.assess(chunk, batch_size=batch_size, advance=advance).answers
        if loaded.head.is_trained:
            answered = [
                with_confidence(with_answer(without_seen_flag(row), one), one.confidence, min_confidence)
                for row, one in zip(chunk, found, strict=True)
            ]
        else:
            answered = [with_answer(row, one) for row, one in zip(chunk, found, strict=True)]
        return grade_rows(chunk.with_rows(answered), decide)

    key = repr((loaded.digest(), overwrite, min_confidence, decide.name))
    return stream(rows, options, step, total=total, title="Answering", out=out, key=key, like=data)


def keeps_prediction(row: Row, overwrite: bool) -> bool:
    return not overwrite and row.get("prediction") is not None


def unanswered(row: Row) -> Row:
    """The row without an answer or anything that was derived from one."""
    bare = {column: value for column, value in row.items() if column not in _DERIVED}
    if row.get("messages") and row["messages"][-1]["role"] == "assistant":
        bare["messages"] = row["messages"][:-1]
    return bare
