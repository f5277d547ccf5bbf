"""Weighting the teachers, and one pseudo-label for each span from all of them. It works on arrays.

The student averages a teacher's noise away, and inherits only its bias. So a target should be high on correct answers
and near 0 on wrong ones in any domain, which is not the same as calibrated on the source.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from rapcal_hf.calibration.accuracy_estimate import recentre
from rapcal_hf.calibration.logistic import fit_logistic
from rapcal_hf.core.checks import Floats

# A teacher is measured only on at least this many correct spans, and as many wrong ones.
_MIN_PER_CLASS = 5
# A strong teacher has this precision and this recall, and catches half of the errors.
_STRONG = 0.8
# The weight of teachers that could not be measured, beside a source.
_UNMEASURED_WEIGHT = 0.75
# The scale of the intercept's prior, in logits.
_INTERCEPT_SCALE = 3.0
_MAX_STRETCH, _TINY = 2.0, 1e-3


class Votes(NamedTuple):
    """One teacher's `Opinion` of each span. NaN where it gave none."""

    support: Floats
    confidences: Floats

    @property
    def given(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.support)

    @property
    def has_guesses(self) -> bool:
        """Whether the teacher is a model that is unsure of its own answers. Its disagreement may then mean nothing."""
        return bool((self.confidences < self.support).any())

    def with_mean_of(self, source: Floats) -> "Votes":
        """The votes, with their mean confidence shifted to that of `source` on the same spans."""
        moved, given = self.confidences.copy(), self.given
        moved[given] = recentre(moved[given], float(source[given].mean()))
        return self._replace(confidences=moved)


class Trial(NamedTuple):
    """Labelled source spans: their labels, the source's out-of-sample confidences, and the votes by teacher."""

    labels: Floats
    source: Floats
    votes: Mapping[int, Votes]


def can_measure(votes: Votes, labels: Floats) -> bool:
    """Whether these votes on labelled spans are enough to weight their teacher."""
    judged = labels[votes.given]
    return len(np.unique(votes.support[votes.given])) > 1 and min(judged.sum(), (1 - judged).sum()) >= _MIN_PER_CLASS


def is_strong(votes: Votes, labels: Floats) -> bool:
    """Whether a teacher's opinion is nearly as good as a label, so that a fit would only add the source's bias."""
    said, correct = votes.support[votes.given], labels[votes.given]
    return bool(said @ correct >= _STRONG * max(said.sum(), correct.sum()) and said[correct == 0].mean() <= 0.5)


def combined(
    votes: Mapping[int, Votes], source: Floats | None, trial: Trial, own: Floats | None = None
) -> tuple[Floats, list[int]]:
    """Each span's target, or NaN where no teacher judged it; and the teachers whose weights were learned.

    `own` has the student's own confidences, which stand in for a source where the teachers guess.

    >>> votes = {0: Votes(*[np.array([1, 0, np.nan])] * 2), 1: Votes(*[np.array([0.5, np.nan, np.nan])] * 2)}
    >>> combined(votes, None, Trial(np.empty(0), np.empty(0), {}))[0].tolist()
    [0.75, 0.0, nan]
    """
    strong = [key for key, tried in trial.votes.items() if is_strong(tried, trial.labels) or _leads(tried, trial)]
    weak = [key for key in trial.votes if key not in strong]
    confidences = [one.confidences for key, one in votes.items() if key not in weak]
    # A model that seemed strong on the source's questions may still be guessing on harder ones.
    prior = own if source is None else source
    if prior is not None and not weak and all(one.has_guesses for one in votes.values()):
        return _with_source(_mean(confidences), prior), weak
    if source is None or (strong and not weak):
        return _mean(confidences), weak
    if not weak:
        return _with_source(_mean(confidences), source), weak
    fitted = _fitted([votes[key] for key in weak], source, [trial.votes[key] for key in weak], trial)
    if strong:  # Weak teachers only fill in where the strong ones failed.
        return np.where(np.isnan(said := _mean(confidences)), fitted, said), weak
    return _mean([*confidences, fitted]), weak


def _leads(votes: Votes, trial: Trial) -> bool:
    """Whether a model predicts the labels better than the source. A fit would then pass on the source's accuracy."""
    theirs, sources = (np.square(p - trial.labels)[votes.given].sum() for p in (votes.confidences, trial.source))
    return votes.has_guesses and bool(theirs < sources)


def _fitted(votes: Sequence[Votes], source: Floats, tried: Sequence[Votes], trial: Trial) -> Floats:
    """A logistic fit of the labels on the votes, mixed with the source by how well each predicted the labels."""
    centre, spread = np.nanmean(known := _features(tried), axis=0), np.nanstd(known, axis=0).clip(min=_TINY)

    def design(own: Sequence[Votes]) -> Floats:
        columns = np.nan_to_num((_features(own) - centre) / spread)
        return np.column_stack([columns, np.full(len(columns), _INTERCEPT_SCALE)])

    rows, on_trial = np.flatnonzero(_any_given(tried)), design(tried)
    weights = fit_logistic(on_trial.__getitem__, rows, trial.labels, np.zeros(len(trial.labels)))
    seen, labels = expit(on_trial[rows] @ weights), trial.labels[rows]
    # A fit shrinks toward the source's accuracy. Stretching it about that, as far as there is room, undoes some.
    mean = seen.mean()
    room = min(mean / max(mean - seen.min(), _TINY), (1 - mean) / max(seen.max() - mean, _TINY), _MAX_STRETCH)
    said = np.where(_any_given(votes), (mean + room * (expit(design(votes) @ weights) - mean)).clip(0, 1), np.nan)
    own, other = (max(_TINY, 1 - np.mean((p - labels) ** 2) / labels.var()) ** 2 for p in (seen, trial.source[rows]))
    return (own * said + other * source) / (own + other)


def _features(votes: Sequence[Votes]) -> Floats:
    """With the logit too, for a teacher whose probabilities crowd at 0 or 1."""
    odds = [logit(own.support.clip(_TINY, 1 - _TINY)) for own in votes]
    return np.column_stack([*np.concatenate(votes), *odds])


def _any_given(votes: Sequence[Votes]) -> NDArray[np.bool_]:
    return np.any([own.given for own in votes], axis=0)


def _with_source(said: Floats, source: Floats) -> Floats:
    """The teachers set the mean confidence, which transfers worst from a source. The source helps with the ranking."""
    given, mixed = ~np.isnan(said), said.copy()
    recentred = recentre(source[given], float(said[given].mean()))
    mixed[given] = _UNMEASURED_WEIGHT * said[given] + (1 - _UNMEASURED_WEIGHT) * recentred
    return mixed


def _mean(confidences: Iterable[Floats]) -> Floats:
    return np.ma.masked_invalid(list(confidences)).mean(axis=0).filled(np.nan)
