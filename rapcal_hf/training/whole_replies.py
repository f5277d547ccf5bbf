"""Learning from the labels of whole replies: where their errors lie, and how far their spans fail together."""

import numpy as np
import torch

from rapcal_hf.heads.dependence import fit_dependence
from rapcal_hf.heads.fitting import Penalties, standardise_on, trial_confidence
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.tasks.labelling import span_labels
from rapcal_hf.training.examples import Examples

_ROUNDS = 12
_HIGHEST_PRIOR = 1 - 1e-6


def inferred_labels(examples: Examples, head: CalibrationHead) -> np.ndarray:
    """Each span's label or, where it has none, its probability of being correct given its reply's label.

    Leaving such spans out would keep every span of the correct replies and none of the wrong ones. A trained head
    estimates where the error is. A new one is fitted by EM, with penalties strong enough not to confirm its guesses.
    """
    known = span_labels(examples.table, head.task)
    if not np.isnan(known).any():
        return known
    unplaced = [
        part.start + np.flatnonzero(np.isnan(known[part]))
        for row, part in zip(examples.table, examples.parts, strict=True)
        if row.get("correct") is False and not (known[part] == 0).any()
    ]
    if head.is_trained:
        return _expected_labels(known, head.predict(examples.features), unplaced)
    soft = _expected_labels(known, np.full(len(known), 0.5), unplaced)
    standardise_on(head, examples.features)
    # The statistics together may move a logit by about 1, and so may the states.
    count = head.config.n_statistics
    penalties = Penalties(count, max(1, head.config.n_features - count))
    for _ in range(_ROUNDS):
        soft = _expected_labels(known, trial_confidence(head, examples.features, soft, penalties), unplaced)
    return soft


def learn_dependence(head: CalibrationHead, examples: Examples, confidences: np.ndarray, column: str) -> None:
    """Set how the head combines these confidences of spans, so that they best predict the replies' `column`."""
    known = [pair for pair in zip(examples.table, examples.parts, strict=True) if pair[0].get(column) is not None]
    weights = fit_dependence([confidences[part].tolist() for _, part in known], [row[column] for row, _ in known])
    head.dependence.copy_(torch.from_numpy(weights))


def _expected_labels(known: np.ndarray, prior: np.ndarray, unplaced: list[np.ndarray]) -> np.ndarray:
    """`unplaced` has, for each wrong reply, the spans of which at least one is wrong."""
    soft = np.where(np.isnan(known), prior.clip(max=_HIGHEST_PRIOR), known)
    for spans in unplaced:
        soft[spans] = (1 - (1 - soft[spans]) / (1 - soft[spans].prod())).clip(min=0)
    return soft
