"""The parameters of an option head: rules that map a model's scores of options to probabilities."""

import base64
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from rapcal_hf.calibration.base import Calibrator, stored_calibrator
from rapcal_hf.calibration.storage import restored_calibrator
from rapcal_hf.calibration.top_label import SplineCalibration
from rapcal_hf.core.checks import Floats

# A list of classes, sorted, so that their order in a row does not matter.
Classes: TypeAlias = tuple[str, ...]
# The log-probability that pads rows with fewer options.
ABSENT = -50.0
# The minimum probability of any option.
_FLOOR = 1e-9
_LEAD = 1e-6


class OptionScores(NamedTuple):
    """A model's scores and hidden states for one row's options.

    Attributes:
        log_probs: The log-probability of each option as the whole reply.
        state: The hidden state, averaged over the options; empty if the backend has none.
        contrasts: Each option's state minus `state`. It has no columns if there are too many options to store it.
        views: `(options, 2)`, if they were read: `log_probs`, and how much the question raises each option's
            log-probability when none is listed (PMI). Both are centred, and divided by the square root of the
            options' mean length in tokens, since every token adds noise.
    """

    options: Sequence[str]
    log_probs: Floats
    state: NDArray[np.float32]
    contrasts: NDArray[np.float32]
    views: Floats | None = None

    @property
    def classes(self) -> Classes:
        return tuple(sorted(self.options))

    @property
    def class_order(self) -> NDArray[np.intp]:
        """The position of each of `classes` among the options."""
        return np.array(sorted(range(len(self.options)), key=self.options.__getitem__))


def class_scores(rows: Sequence[OptionScores]) -> Floats:
    """`(rows, classes)`: the plain log-probabilities of rows that share their classes."""
    return log_softmax([row.log_probs[row.class_order] for row in rows], axis=1)


def class_features(rows: Sequence[OptionScores]) -> Floats:
    """`(rows, classes + state)`: those scores minus each row's mean, followed by the state."""
    scores = class_scores(rows)
    return np.hstack([scores - scores.mean(axis=1, keepdims=True), [row.state for row in rows]])


def padded(logits: Iterable[Floats], width: int) -> Floats:
    """`(rows, width)`: the log-probabilities of rows that differ in their number of options."""
    return np.array([np.pad(own, (0, width - len(own)), constant_values=ABSENT) for own in logits])


@dataclass(frozen=True)
class LinearRule:
    """The logits of some classes, as `class_features @ weights + bias`.

    Attributes:
        labels: The number of labels or opinions that it was fitted on.
    """

    weights: Floats
    bias: Floats
    labels: int = 0

    def logits(self, features: Floats) -> Floats:
        return features @ self.weights + self.bias

    def scaled(self, factor: float) -> "LinearRule":
        return LinearRule(factor * self.weights, factor * self.bias, self.labels)

    def towards(self, other: "LinearRule", share: float) -> "LinearRule":
        weights, bias = _between(self.weights, other.weights, share), _between(self.bias, other.bias, share)
        return LinearRule(weights, bias, other.labels)


@dataclass(frozen=True)
class OptionRules:
    """All rules of an option head. The defaults give the softmax of the options' log-probabilities.

    >>> row = OptionScores(["yes", "no"], np.log([0.3, 0.1]), np.empty(0), np.empty((2, 0)))
    >>> OptionRules().probabilities([row])[0].round(2).tolist()
    [0.75, 0.25]

    Attributes:
        by_classes: The rule of each list of classes that recurred in training.
        scale, direction: For all other rows, the weights of an option's log-probability and of its contrast.
        calibrator: Replaces `scale` and `direction` for rows with at most as many options as it has logits.
        sharpness: The factor on the logits of a rule that is fitted without labels.
        view_weights: If there are any, they replace `scale` for rows that have `views`.
        agreement: The correlation of the two views that `view_weights` suit, or 0 if they were fitted on labels.
    """

    by_classes: Mapping[Classes, LinearRule | Calibrator] = field(default_factory=dict)
    scale: float = 1.0
    direction: Floats = field(default_factory=lambda: np.empty(0))
    calibrator: Calibrator | None = None
    sharpness: float = 1.5
    view_weights: Floats = field(default_factory=lambda: np.empty(0))
    agreement: float = 0.0

    def probabilities(self, rows: Sequence[OptionScores]) -> list[Floats]:
        """The probabilities of each row's options, in their order. They do not depend on the other rows."""
        found: dict[int, Floats] = {}
        for classes, places in grouped(rows, self.by_classes).items():
            part = [rows[place] for place in places]
            own = map(self._of_own_options, part) if classes is None else self._of_classes(classes, part)
            found.update(zip(places, own, strict=True))
        floored = (np.maximum(found[place], _FLOOR) for place in range(len(rows)))
        return [values / values.sum() for values in floored]

    @property
    def has_calibrator(self) -> bool:
        return any(isinstance(rule, Calibrator) for rule in (self.calibrator, *self.by_classes.values()))

    def towards(self, other: Self, share: float) -> Self:
        """The rules whose logits lie this share of the way to those of a correction. Neither has a calibrator."""
        by_classes = {}
        for classes, theirs in cast(Mapping[Classes, LinearRule], other.by_classes).items():
            plain = LinearRule(self.scale * np.eye(*theirs.weights.shape), np.zeros(len(classes)))
            by_classes[classes] = cast(LinearRule, self.by_classes.get(classes, plain)).towards(theirs, share)
        direction = _between(self.direction if len(self.direction) else 0.0, other.direction, share)
        scale = float(_between(self.scale, other.scale, share))
        view_weights = _between(self.view_weights, other.view_weights, share)
        return replace(other, by_classes=by_classes, scale=scale, direction=direction, view_weights=view_weights)

    def to_dict(self) -> dict[str, object]:
        """As JSON values."""
        return {
            "scale": self.scale,
            "direction": _encoded(self.direction),
            "calibrator": self.calibrator and stored_calibrator(self.calibrator),
            "sharpness": self.sharpness,
            "view_weights": self.view_weights.tolist(),
            "agreement": self.agreement,
            "by_classes": [{"classes": list(classes), **_stored(rule)} for classes, rule in self.by_classes.items()],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. An empty mapping gives the defaults."""
        if not stored:
            return cls()
        view_weights = stored.get("view_weights", [])
        return cls(
            {tuple(entry["classes"]): _restored(entry) for entry in stored["by_classes"]},
            float(stored["scale"]),
            _decoded(stored["direction"]),
            stored["calibrator"] and restored_calibrator(stored["calibrator"]),
            float(stored["sharpness"]),
            np.asarray_chkfinite(view_weights, float).reshape(2 if view_weights else 0),
            float(stored.get("agreement", 0)),
        )

    def _of_classes(self, classes: Classes, rows: Sequence[OptionScores]) -> list[Floats]:
        if isinstance(rule := self.by_classes[classes], LinearRule):
            found = softmax(rule.logits(class_features(rows)), axis=1)
        else:
            found = calibrated(rule, class_scores(rows))
        return [values[np.argsort(row.class_order)] for row, values in zip(rows, found, strict=True)]

    def own_logits(self, row: OptionScores) -> Floats:
        """The logits of a row whose options are not a known list of classes."""
        from_states = row.contrasts @ self.direction if row.contrasts.shape[1] == len(self.direction) else 0.0
        if row.views is not None and len(self.view_weights):
            return row.views @ self.view_weights + from_states
        return self.scale * log_softmax(row.log_probs) + from_states

    def _of_own_options(self, row: OptionScores) -> Floats:
        if self.calibrator is None or len(row.options) > self.calibrator.n_logits_:
            return softmax(self.own_logits(row))
        plain = padded([log_softmax(row.log_probs)], self.calibrator.n_logits_)
        return calibrated(self.calibrator, plain)[0, : len(row.options)]


def calibrated(calibrator: Calibrator, logits: Floats) -> Floats:
    """A calibrator's probabilities. A spline calibrates only the top option, which is kept the likeliest."""
    found = calibrator.predict_proba(logits)
    if not isinstance(getattr(calibrator, "calibrator", calibrator), SplineCalibration):
        return found
    is_top = np.arange(logits.shape[1]) == logits.argmax(axis=1, keepdims=True)
    is_other = (logits > ABSENT) & ~is_top
    n_others = is_other.sum(axis=1, keepdims=True).clip(1)
    top = np.maximum(found[is_top][:, None], 1 / (n_others + 1) + _LEAD)
    shares = softmax(np.where(is_top, -np.inf, logits), axis=1) * (1 - top)
    # The other options move towards equal shares, just enough that none overtakes it.
    even, best = (1 - top) / n_others, shares.max(axis=1, keepdims=True)
    kept = ((top - _LEAD - even) / (best - even).clip(_FLOOR)).clip(0, 1)
    return np.where(is_top, top, kept * shares + (1 - kept) * even * is_other)


def grouped(rows: Sequence[OptionScores], known: Collection[Classes]) -> dict[Classes | None, list[int]]:
    """The positions of the rows of each `known` list of classes, and under None those of all others."""
    groups = defaultdict(list)
    for place, row in enumerate(rows):
        groups[classes if (classes := row.classes) in known else None].append(place)
    return groups


def _between(start: Floats | float, end: Floats | float, share: float) -> Floats:
    return np.add(start, share * np.subtract(end, start))


def _stored(rule: LinearRule | Calibrator) -> dict[str, object]:
    if isinstance(rule, Calibrator):
        return {"calibrator": stored_calibrator(rule)}
    return {"labels": rule.labels, "bias": rule.bias.tolist(), "weights": _encoded(rule.weights)}


def _restored(entry: Mapping[str, Any]) -> LinearRule | Calibrator:
    if "calibrator" in entry:
        return restored_calibrator(entry["calibrator"])
    count = len(entry["classes"])
    bias = np.asarray_chkfinite(entry["bias"], float).reshape(count)
    return LinearRule(_decoded(entry["weights"]).reshape(-1, count), bias, int(entry["labels"]))


def _encoded(weights: Floats) -> str:
    """Base64, since as JSON numbers the weights of many classes would fill tens of thousands of lines."""
    return base64.b64encode(weights.astype("<f8").tobytes()).decode()


def _decoded(text: str) -> Floats:
    return np.asarray_chkfinite(np.frombuffer(base64.b64decode(text, validate=True), "<f8"))
