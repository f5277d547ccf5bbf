"""Give a confidence to the predictions of a table."""

import os
from collections.abc import Mapping
from typing import Any

from rapcal_hf._checks import check_fraction
from rapcal_hf.backends.local import DEFAULT_BATCH_SIZE, Advance
from rapcal_hf.data import Data, ReadOptions, Row, Table
from rapcal_hf.data.output import check_output
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.answers import with_answer
from rapcal_hf.training.examples import Model, head_of
from rapcal_hf.workflows._models import open_model
from rapcal_hf.workflows._streaming import checked_input, stream, with_confidence, without_seen_flag


def score(
    data: Data,
    *,
    model: Any,
    out: str | os.PathLike[str] | None = None,
    min_confidence: float | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    model_options: Mapping[str, Any] | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Any:
    """Set `confidence` for each row's `prediction`, wherever that came from. The arguments are `answer`'s.

    Returns the rows in the kind of table that came in, or None if they were streamed to `out`.
    """
    check_output(out, inputs=data, force=force)
    if min_confidence is not None:
        check_fraction(min_confidence, "min_confidence")
    loaded = open_head(model, model_options)
    rows, options, total = checked_input(data, options, lambda chunk: require_scorable(chunk, loaded))

    def step(chunk: Table, advance: Advance) -> list[Row]:
        return score_chunk(loaded, chunk, batch_size, advance, min_confidence)

    key = repr((loaded.digest(), min_confidence))
    return stream(rows, options, step, total=total, title="Scoring", out=out, key=key, like=data)


def open_head(model: Any, model_options: Mapping[str, Any] | None = None, *, merge: bool = True) -> Model:
    loaded = open_model(model, model_options, merge=merge)
    if not head_of(loaded).is_trained:
        name = model if isinstance(model, str | os.PathLike) else "This model"
        raise InputError(
            f"{name} is a plain backbone, with no calibration head. Give the folder that `rapcal fit` or "
            "`rapcal adapt` wrote."
        )
    return loaded


def require_scorable(table: Table, model: Model) -> None:
    if isinstance(model, CalibrationHead):
        table.require(model.config.reads, hint=f"This head has no backbone and reads `{model.config.reads}`.")
    else:
        table.require("question")
        table.require("prediction", hint="Run `rapcal answer` first.")


def score_chunk(
    model: Model, chunk: Table, batch_size: int, advance: Advance, min_confidence: float | None = None
) -> list[Row]:
    rows = [without_seen_flag(row) for row in chunk]
    if isinstance(model, CalibrationHead):
        confidences = model.score(chunk)
        for row in filter(model.record.has_seen, rows):
            row["flags"].append("seen_in_training")
        advance(len(chunk))
    else:
        found = model.assess(chunk, batch_size=batch_size, advance=advance).answers
        rows = [with_answer(row, one) for row, one in zip(rows, found, strict=True)]
        confidences = [one.confidence for one in found]
    return [with_confidence(row, value, min_confidence) for row, value in zip(rows, confidences, strict=True)]
