"""Correct a head from a few labelled rows."""

import logging
from collections.abc import Sequence
from typing import cast

import numpy as np

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Decoding
from rapcal_hf.data import Data, ReadOptions
from rapcal_hf.data.splits import fold_ids
from rapcal_hf.grading.graders import GraderSpec, checked_grader
from rapcal_hf.heads.fitting import Penalties, correct_head
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.records import record_traffic
from rapcal_hf.heads.task_of import checked_task
from rapcal_hf.scoring.choice import ChoiceScorer
from rapcal_hf.training import labels
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise
from rapcal_hf.training.span_rows import by_reply
from rapcal_hf.training.start import ModelLike
from rapcal_hf.training.whole_replies import labelled_examples
from rapcal_hf.workflows._choices import read_choices, recalibrate_choices
from rapcal_hf.workflows._head_folder import Folder, head_folder
from rapcal_hf.workflows._head_runs import origin_of, read_all, record_held_out, save_head
from rapcal_hf.workflows._models import ModelOptions, open_head

logger = logging.getLogger(__name__)
PENALTIES = Penalties(statistics=30.0, states=1000.0, intercept=10.0)
# A head without a backbone cannot see that a domain is harder, so its correction is held back less.
_PENALTIES_WITHOUT_BACKBONE = Penalties(statistics=10.0, states=1.0, intercept=1.0)
_FOLDS = 10


def recalibrate(
    data: Data | Sequence[Data],
    *,
    model: ModelLike,
    out: Folder | None = None,
    grader: GraderSpec = "default",
    batch_size: int = DEFAULT_BATCH_SIZE,
    model_options: ModelOptions | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
) -> Model:
    """Add to a head a regularised linear correction, fitted on the rows that have a label.

    Returns the model with the corrected head; a loaded one changes in place. Its `config.training` has
    out-of-fold figures. The arguments are `fit`'s, with `model` a trained head.

    >>> from rapcal_hf.workflows import fit
    >>> marked = [{"raw_confidence": n / 100, "correct": n % 10 < n / 10} for n in range(100)]
    >>> recalibrate(marked[::4], model=fit(marked, disable_tqdm=True)).config.training["recalibrated_on"]
    25
    """
    grader, table = checked_grader(grader), read_all(data, options)
    task = checked_task(model, model_options or {}, table)
    labels.require_usable_grader(grader, task)
    usable = labels.rows_with_labels_or_gold(table, task)
    with head_folder(out, origin_of("recalibrate", table, task, grader), force=force, models=[model]) as folder:
        scorer = open_head(model, model_options, merge=False)
        work_folder, decoding = folder / WORK_FOLDER, Decoding(batch_size=batch_size)
        if isinstance(scorer, ChoiceScorer):
            recalibrate_choices(scorer, read_choices(scorer, usable, work_folder, decoding))
        else:
            examples = featurise(scorer, usable, work_folder, decoding)
            correct(scorer.head, labelled_examples(examples.without_void(scorer.task), scorer.head, grader))
        save_head(scorer, table, folder, force=force)
    return cast(Model, scorer.model)


def correct(head: CalibrationHead, examples: Examples) -> float:
    """Correct `head` in place, record how it does on each row without that row's fold, and return that Brier score."""
    table, features = examples.table, examples.features
    before = by_reply(table, head, head.predict(features))
    penalties = PENALTIES if head.config.reads == "backbone" else _PENALTIES_WITHOUT_BACKBONE
    targets = labels.labels_of(table)
    out_of_fold = correct_head(head, features, targets, penalties, fold_ids(table, _FOLDS))
    if seen := sum(map(head.record.has_seen, before)):
        logger.warning("The head has already learned from %d of these rows, so the figures flatter it.", seen)
    stale = ("held_out", "atc_threshold", "cross_validated_brier")
    earlier = {key: value for key, value in head.config.training.items() if not key.startswith(stale)}
    head.config.training = {**earlier, "recalibrated_on": earlier.get("recalibrated_on", 0) + len(table)}
    rows = [{**row, "flags": [*(row.get("flags") or ()), "out_of_fold"]} for row in by_reply(table, head, out_of_fold)]
    head.record.held_out = []
    if known := [index for index, row in enumerate(rows) if row["correct"] is not None]:
        record_held_out(head, [rows[i] for i in known], before=[before[i]["confidence"] for i in known])
    record_traffic(head.config, before.with_rows(rows))
    head.record.add_seen(table)
    return float(np.square(out_of_fold - targets).mean())
