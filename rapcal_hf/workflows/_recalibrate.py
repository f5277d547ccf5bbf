"""Correct a head from a few labelled rows."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from rapcal_hf.backends.local import DEFAULT_BATCH_SIZE
from rapcal_hf.data import Data, ReadOptions
from rapcal_hf.data.splits import fold_ids
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.heads.fitting import Penalties, correct_head
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.without_backbone import CORRECTION_PENALTIES
from rapcal_hf.training import labels
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise, head_of
from rapcal_hf.workflows import _runs
from rapcal_hf.workflows._grade import resolve_grader
from rapcal_hf.workflows._models import processes
from rapcal_hf.workflows._score import open_head

logger = logging.getLogger(__name__)
PENALTIES = Penalties(statistics=30.0, states=1000.0, intercept=10.0)
_FOLDS = 10


def recalibrate(
    data: Data | Sequence[Data],
    *,
    model: Any,
    out: _runs.Folder | None = None,
    grader: GraderSpec = "default",
    batch_size: int = DEFAULT_BATCH_SIZE,
    model_options: Mapping[str, Any] | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Model:
    """Add to a head a regularised linear correction, fitted on the rows that have a label.

    Returns the model with the corrected head; a loaded one changes in place. Its `config.training` has
    out-of-fold figures. The arguments are `fit`'s, with `model` a trained head.
    """
    decide, table = resolve_grader(grader), _runs.read_all(data, options)
    labels.require_labels_or_gold(table)
    with _runs.head_folder(out, force=force, inputs=[model]) as folder:
        loaded = open_head(model, model_options, merge=False)
        usable = table.select(labels.labelled_positions(table, gold_counts=True))
        examples = featurise(loaded, usable, folder / WORK_FOLDER, batch_size)
        examples = examples.with_rows(grade_rows(examples.table, decide))
        examples.table.require("correct", hint="Label the row, or give its `prediction` to grade.")
        correct(head_of(loaded), examples)
        if processes().is_main_process:
            loaded.save_pretrained(folder)
    return loaded


def correct(head: CalibrationHead, examples: Examples) -> None:
    """Correct `head` in place, and record how it does on each row when that row's fold is left out."""
    table, known = examples.table, labels.labels_of(examples.table)
    before = calibration_metrics(head.predict(examples.features), known)
    penalties = PENALTIES if head.config.reads == "backbone" else Penalties(**CORRECTION_PENALTIES)
    confidence = correct_head(head, examples.features, known, penalties, fold_ids(table, _FOLDS))
    if seen := sum(map(head.record.has_seen, table)):
        logger.warning("The head has already learned from %d of these rows, so the figures flatter it.", seen)
    stale = ("held_out", "atc_threshold")
    earlier = {key: value for key, value in head.config.training.items() if not key.startswith(stale)}
    head.config.training = {
        **earlier,
        "recalibrated_on": earlier.get("recalibrated_on", 0) + len(table),
        "held_out_before": dict(before),
    }
    _runs.record_held_out(head, table, confidence)
    head.record.add_seen(table)
