"""Learning from what is known of whole replies: where their errors lie, and how far their spans fail together."""

import numpy as np
import torch

from rapcal_hf.data.splits import fold_ids
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.heads.dependence import fit_dependence
from rapcal_hf.heads.fitting import Penalties, out_of_fold_confidence, standardise_on, trial_confidence
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.training import labels
from rapcal_hf.training.examples import Examples
from rapcal_hf.training.span_rows import REPLY_CONFIDENCE, REPLY_CORRECT, replies_in

_ROUNDS, _FOLDS = 12, 5
_SUREST = 1 - 1e-6


def labelled_examples(examples: Examples, head: CalibrationHead, grader: GraderSpec = "default") -> Examples:
    """The examples that are labelled once they are graded, each with a `correct` from 0 to 1."""
    examples = examples.with_rows(labels.graded(examples.table, head.task, grader))
    return _with_inferred_labels(examples.select(labels.labelled_positions(examples.table)), head)


def _with_inferred_labels(examples: Examples, head: CalibrationHead) -> Examples:
    """Give each span that has no label of its own its probability of being right, given its reply's label.

    Leaving such spans out would keep every span of the right replies and none of the wrong ones. A trained head
    says where the error is likeliest. A new one is fitted by EM, under penalties too strong to bear out a guess.
    """
    table = examples.table
    known = np.array([row.get("correct") for row in table], dtype=float)
    if not np.isnan(known).any():
        return examples
    unplaced = [
        np.array(part)[np.isnan(known[part])]
        for part in replies_in(table)
        if table[part.start][REPLY_CORRECT] is False and not (known[part] == 0).any()
    ]
    prior = head.predict(examples.features) if head.is_trained else np.full(len(table), 0.5)
    soft = _expected_labels(known, prior, unplaced)
    if not head.is_trained:
        standardise_on(head, examples.features)
        # The statistics together may move a logit by about 1, and so may the states.
        count = head.config.n_statistics
        penalties = Penalties(count, max(1, head.config.n_features - count))
        for _ in range(_ROUNDS):
            fitted = trial_confidence(head, examples.features, soft, penalties)
            soft = _expected_labels(known, fitted, unplaced)
    return examples.with_rows({**row, "correct": label} for row, label in zip(table, soft.tolist(), strict=True))


def learn_dependence(head: CalibrationHead, examples: Examples, targets: np.ndarray, seed: int) -> None:
    """Set how a trained head joins its spans' confidences: from the replies' labels, or else as its source did."""
    table = examples.table
    if any(row.get(REPLY_CORRECT) is not None for row in table):
        column, confidences = REPLY_CORRECT, _unflattered(head, examples, targets, seed)
    else:
        column, confidences = REPLY_CONFIDENCE, np.array([row.get("confidence") for row in table], dtype=float)
    parts = [part for part in replies_in(table) if table[part.start].get(column) is not None]
    weights = fit_dependence([confidences[part].tolist() for part in parts], [table[p.start][column] for p in parts])
    head.dependence.copy_(torch.from_numpy(weights))


def _expected_labels(known: np.ndarray, prior: np.ndarray, unplaced: list[np.ndarray]) -> np.ndarray:
    """`unplaced` has, for each wrong reply, the spans of which at least one is wrong."""
    soft = np.where(np.isnan(known), prior.clip(max=_SUREST), known)
    for spans in unplaced:
        soft[spans] = (1 - (1 - soft[spans]) / (1 - soft[spans].prod())).clip(min=0)
    return soft


def _unflattered(head: CalibrationHead, examples: Examples, targets: np.ndarray, seed: int) -> np.ndarray:
    if head.config.kind != "linear":
        return head.predict(examples.features)
    return out_of_fold_confidence(head, examples.features, targets, fold_ids(examples.table, _FOLDS, seed))
