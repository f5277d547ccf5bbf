"""How far to trust each teacher, and one target for each span from all of them. It works on arrays.

The student averages a teacher's noise away, and inherits only its bias. So a target should be high on right answers
and near 0 on wrong ones in any domain, which is not the same as calibrated on the source.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from rapcal_hf._checks import Floats
from rapcal_hf.calibration.accuracy_estimate import recentre
from rapcal_hf.calibration.logistic import fit_logistic

# A teacher is measured only on so many right spans, and so many wrong ones.
_LEAST_OF_EACH = 5
# A strong teacher has this precision and this recall, and catches half of the errors.
_STRONG = 0.8
# The spread of a weight before any row is seen, in logits.
_PRIOR_SCALE = 3.0


class Votes(NamedTuple):
    """One teacher's `Opinion` of each span. NaN stands where it gave none."""

    support: Floats
    face_value: Floats

    @property
    def given(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.support)


class Trial(NamedTuple):
    """Labelled source spans: their labels, the source's out-of-sample confidences, and the votes by teacher."""

    labels: Floats
    source: Floats
    votes: Mapping[int, Votes]


def can_measure(votes: Votes, labels: Floats) -> bool:
    """Whether these votes on labelled spans can show how far to trust their teacher."""
    judged = labels[votes.given]
    return len(np.unique(votes.support[votes.given])) > 1 and min(judged.sum(), (1 - judged).sum()) >= _LEAST_OF_EACH


def is_strong(votes: Votes, labels: Floats) -> bool:
    """Whether a teacher's word is nearly as good as a label, so that a fit would only add the source's bias."""
    said, right = votes.support[votes.given], labels[votes.given]
    return bool(said @ right >= _STRONG * max(said.sum(), right.sum()) and said[right == 0].mean() <= 0.5)


def combined(votes: Mapping[int, Votes], source: Floats | None, trial: Trial) -> tuple[Floats, set[int]]:
    """Each span's target, or NaN where no teacher spoke; and the teachers whose trust was learned.

    >>> votes = {0: Votes(*[np.array([1, 0, np.nan])] * 2), 1: Votes(*[np.array([0.5, np.nan, np.nan])] * 2)}
    >>> combined(votes, None, Trial(np.empty(0), np.empty(0), {}))[0].tolist()
    [0.75, 0.0, nan]
    """
    strong = {key for key, own in trial.votes.items() if is_strong(own, trial.labels)}
    learned = trial.votes.keys() - strong
    voices = [own.face_value for key, own in votes.items() if key not in learned]
    if learned:
        assert source is not None
        fitted = _fitted(
            [votes[key] for key in sorted(learned)], source, [trial.votes[key] for key in sorted(learned)], trial
        )
        if not strong:
            return _mean([*voices, fitted]), learned
        # Weaker teachers only fill in where the others failed.
        return np.where(np.isnan(said := _mean(voices)), fitted, said), learned
    said = _mean(voices)
    return (said if strong or source is None else _with_source(said, source, 0.75)), learned


def _fitted(votes: Sequence[Votes], source: Floats, tried: Sequence[Votes], trial: Trial) -> Floats:
    centre = np.nanmean(np.concatenate(tried), axis=1)

    def design(own: Sequence[Votes]) -> Floats:
        columns = np.nan_to_num(np.concatenate(own).T - centre)
        return _PRIOR_SCALE * np.column_stack([columns, np.ones(len(columns))])

    rows, on_trial = np.flatnonzero(np.any([own.given for own in tried], axis=0)), design(tried)
    weights = fit_logistic(on_trial.__getitem__, rows, trial.labels, np.zeros(len(trial.labels)))
    seen, labels = expit(on_trial[rows] @ weights), trial.labels[rows]
    floor = seen.min()
    said = ((expit(design(votes) @ weights) - floor) * seen.mean() / max(seen.mean() - floor, 1e-9)).clip(0, 1)
    said[~np.any([own.given for own in votes], axis=0)] = np.nan
    own, rival = (max(1e-3, 1 - np.mean((p - labels) ** 2) / labels.var()) for p in (seen, trial.source[rows]))
    return _with_source(said, source, own**2 / (own**2 + rival**2))


def _with_source(said: Floats, source: Floats, weight: float) -> Floats:
    """The teachers set the level, which travels worst in a source, and the source has a say in the order."""
    given, mixed = ~np.isnan(said), said.copy()
    mixed[given] = weight * said[given] + (1 - weight) * recentre(source[given], float(said[given].mean()))
    return mixed


def _mean(voices: Iterable[Floats]) -> Floats:
    return np.ma.masked_invalid(list(voices)).mean(axis=0).filled(np.nan)
