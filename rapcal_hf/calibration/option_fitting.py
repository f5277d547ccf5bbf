"""Fits the rules of an option head, on unlabelled rows and on labels or teachers' opinions."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax
from sklearn.base import clone

from rapcal_hf.calibration.ace import AdaptiveCalibratorEnsemble
from rapcal_hf.calibration.base import Calibrator
from rapcal_hf.calibration.batch import StateBasis, balanced_rule, correlation
from rapcal_hf.calibration.option_rules import (
    Classes,
    LinearRule,
    OptionRules,
    OptionScores,
    calibrated,
    class_features,
    class_scores,
    grouped,
    padded,
)
from rapcal_hf.calibration.shrinkage import supported_share
from rapcal_hf.calibration.softmax import Evidence, SoftmaxProblem, best_scale
from rapcal_hf.calibration.storage import CALIBRATORS
from rapcal_hf.core.checks import Floats
from rapcal_hf.errors import InputError

# A list of options that this many rows share is treated as a list of classes.
FEWEST_ROWS = 10
# A rule fitted on this many labels is kept during adaptation, since it beats an unsupervised one.
_TRUSTED_LABELS = 100
# The prior standard deviations of the rescaling weights and of the class biases.
_RESCALING, _BIAS = 0.5, 0.5
# Candidate prior standard deviations of the hidden states' weights, for shared classes and for per-row options.
_CLASS_STATES, _OWN_STATES = (0.5, 1.5, 4.0, 10.0), (0.0, 0.5, 1.0, 2.0)
_FEWEST_TO_CHOOSE = 20
# Shrinks logits that were fitted on bundled data, since real rows are harder.
_BUNDLED_SHRINKAGE = 0.8
# A model that is always right or always wrong on the bundled rows must not end up certain or constant. So their
# labels are smoothed, and can scale the logits only this far.
_BUNDLED_SUPPORT, _BUNDLED_FACTORS = 0.98, (0.25, 1.5)
# The agreement that a head assumed counts as this many rows, when it is measured on new ones.
_ASSUMED_ROWS = 20
_TINY = 1e-12
# What training starts from. The constants were chosen on the tuning sets of `studies/choice.py`.
FIRST_RULES = OptionRules(sharpness=1.35, view_weights=np.array([0.45, 0.35]), agreement=0.45)


class Labelled(NamedTuple):
    """A row whose correct option is at one of the positions `named`, with probability `support`."""

    scores: OptionScores
    named: Sequence[int]
    support: float = 1.0


def adapted(rules: OptionRules, rows: Sequence[OptionScores]) -> OptionRules:
    """Adapt the rules to unlabelled rows. Rules for class lists that do not occur in them are dropped."""
    counts = Counter(row.classes for row in rows)
    known = {classes for classes, count in counts.items() if count >= FEWEST_ROWS or classes in rules.by_classes}
    by_classes: dict[Classes, LinearRule | Calibrator] = {}
    calibrator = rules.calibrator
    for classes, places in grouped(rows, known).items():
        part = [rows[place] for place in places]
        if classes is None:
            rules = _with_agreement(rules, part)
            if calibrator and (part := [row for row in part if len(row.options) <= calibrator.n_logits_]):
                calibrator = _adapted_calibrator(calibrator, _plain(part, calibrator.n_logits_))
        elif isinstance(rule := rules.by_classes.get(classes), Calibrator):
            by_classes[classes] = _adapted_calibrator(rule, class_scores(part))
        elif rule is not None and (rule.labels >= _TRUSTED_LABELS or len(part) < FEWEST_ROWS):
            by_classes[classes] = rule
        else:
            lifts = [row.views[row.class_order, 1] for row in part if row.views is not None]
            cloze = np.array(lifts) if len(lifts) == len(part) else None
            by_classes[classes] = balanced_rule(class_features(part), len(classes), cloze).scaled(rules.sharpness)
    return replace(rules, by_classes=by_classes, calibrator=calibrator)


def with_sharpness(rules: OptionRules, labelled: Sequence[Labelled]) -> OptionRules:
    """Fit one temperature for all unsupervised rules on these labels. It also applies to rules made later."""
    factor = _factor(rules, [row for row in labelled if row.scores.classes in rules.by_classes])
    scaled = {key: rule.scaled(factor) for key, rule in rules.by_classes.items() if isinstance(rule, LinearRule)}
    return replace(rules, by_classes=scaled, sharpness=factor * rules.sharpness)


def for_any_domain(rules: OptionRules, labelled: Sequence[Labelled]) -> OptionRules:
    """Reduce rules that were fitted on these bundled rows to the parts that transfer to other domains."""
    own = [row for row in labelled if row.scores.classes not in rules.by_classes]
    # Until a head is adapted, lists of classes go the way of any other options, so they have a say in that level.
    level = _BUNDLED_SHRINKAGE * _factor(FIRST_RULES, [row for row in labelled if row.scores.views is not None])
    return OptionRules(
        scale=_BUNDLED_SHRINKAGE * _factor(OptionRules(), own),
        sharpness=_BUNDLED_SHRINKAGE * rules.sharpness,
        view_weights=level * FIRST_RULES.view_weights,
        # Adapting undoes the level: the views' agreement on the new rows tells more than the bundled rows do.
        agreement=level * FIRST_RULES.agreement,
    )


def corrected(
    rules: OptionRules, labelled: Sequence[Labelled], folds: NDArray[np.integer], calibrator: str = "default"
) -> tuple[OptionRules, list[Floats]]:
    """Fit the rules to the labels. Also return each row's out-of-fold probabilities.

    Args:
        rules: The default calibrator's starting point. The others start from the raw log-probabilities.
        labelled: Rows with gold, labels or opinions.
        folds: Each row's fold.
        calibrator: `default`; or `temperature`, `vector` or `spline`, possibly after `ace-`.
    """
    scores, found = [row.scores for row in labelled], {}
    new = {key: rule for key, rule in adapted(rules, scores).by_classes.items() if key not in rules.by_classes}
    by_classes = {**rules.by_classes, **new}
    for classes, places in grouped(scores, by_classes).items():
        rows, own_folds = [labelled[place] for place in places], folds[places]
        if classes is None and calibrator == "default":
            rules, held_out = _fit_own_options(rules, rows, own_folds)
        elif classes is None:
            plain = _plain([row.scores for row in rows], _width(rows))
            fitted, held_out = _fit_calibrator(calibrator, plain, _evidence(rows), own_folds)
            rules = replace(rules, calibrator=fitted, view_weights=np.empty(0), agreement=0.0)
        else:
            by_classes[classes], held_out = _fit_classes(by_classes[classes], rows, own_folds, calibrator)
        for place, row, values in zip(places, rows, held_out, strict=True):
            found[place] = (own := values[: len(row.scores.options)]) / own.sum()
    return replace(rules, by_classes=by_classes), [found[place] for place in range(len(labelled))]


def shrunk(
    old: OptionRules, new: OptionRules, labelled: Sequence[Labelled], out_of_fold: Sequence[Floats]
) -> tuple[OptionRules, list[Floats], float]:
    """Move from the `old` rules towards those that `corrected` gave, as far as the labels support.

    Returns those rules, the rows' out-of-fold probabilities under them, and the share of the way.
    """
    evidence, earlier = _evidence(labelled), old.probabilities([row.scores for row in labelled])
    start, end = (padded((np.log(own + _TINY) for own in found), _width(labelled)) for found in (earlier, out_of_fold))
    share = supported_share(lambda share: evidence.loss(start + share * (end - start))[0])
    if old.has_calibrator or new.has_calibrator:  # They have no weights to mix, and a first one was asked for.
        return (old, earlier, 0.0) if old.has_calibrator and share < 0.5 else (new, list(out_of_fold), 1.0)
    logits = start + share * (end - start)
    found = [softmax(own[: len(row.scores.options)]) for own, row in zip(logits, labelled, strict=True)]
    return old.towards(new, share), found, share


def _with_agreement(rules: OptionRules, rows: Sequence[OptionScores]) -> OptionRules:
    """Scale the logits by how well the two views agree on these rows: where the model guesses, they do not."""
    if not (rules.agreement and (views := [row.views for row in rows if row.views is not None])):
        return rules
    measured = correlation(*np.vstack(views).T)
    agreement = float(np.average([measured, rules.agreement], weights=[len(views), _ASSUMED_ROWS]))
    return replace(rules, view_weights=rules.view_weights * agreement / rules.agreement, agreement=agreement)


def _factor(rules: OptionRules, rows: Sequence[Labelled]) -> float:
    """The factor on the rules' logits that these labels ask for, as far as it can be trusted in another domain."""
    if not rows:
        return 1.0
    logits = padded(map(np.log, rules.probabilities([row.scores for row in rows])), _width(rows))
    named, support = _evidence(rows)
    smoothed = Evidence(named, support.clip(1 - _BUNDLED_SUPPORT, _BUNDLED_SUPPORT))
    return float(np.clip(best_scale(logits, smoothed), *_BUNDLED_FACTORS))


def _fit_classes(
    start: LinearRule | Calibrator, rows: Sequence[Labelled], folds: NDArray[np.integer], calibrator: str
) -> tuple[LinearRule | Calibrator, Floats]:
    scores, order = [row.scores for row in rows], np.array([row.scores.class_order for row in rows])
    named, support = _evidence(rows)
    evidence = Evidence(np.take_along_axis(named, order, axis=1), support)
    rule: LinearRule | Calibrator
    if calibrator != "default":
        rule, held_out = _fit_calibrator(calibrator, class_scores(scores), evidence, folds)
    else:
        features, count = class_features(scores), order.shape[1]
        if isinstance(start, Calibrator):
            start = LinearRule(np.eye(features.shape[1], count), np.zeros(count))
        rule, held_out = _fit_linear(start, features, evidence, folds)
    return rule, np.take_along_axis(held_out, np.argsort(order, axis=1), axis=1)


def _fit_linear(
    start: LinearRule, features: Floats, evidence: Evidence, folds: NDArray[np.integer]
) -> tuple[LinearRule, Floats]:
    """Rescale the rule, and add to it the plain scores, a bias for each class and a linear term in the state."""
    count, offset = len(start.bias), start.logits(features)
    basis = StateBasis.of(features[:, count:])
    # The scores still hold the model's bias, so a few labels must not be able to give them much weight.
    scales = _RESCALING / np.array([1, 2 * max(1, features[:, :count].std())])
    traits = scales * np.stack([offset, features[:, :count]], axis=2)
    coordinates, biases = basis.coordinates(features[:, count:]), np.full((len(features), 1), _BIAS)
    spread, (shared, own), factor, held_out = _cross_validated(
        {
            spread: SoftmaxProblem(offset, traits, np.hstack([biases, spread * coordinates]))
            for spread in _CLASS_STATES
        },
        evidence,
        folds,
    )
    of_rule, of_scores = scales * shared
    rule = LinearRule(
        (1 + of_rule) * start.weights + of_scores * np.eye(*start.weights.shape),
        (1 + of_rule) * start.bias + _BIAS * own[0],
        start.labels + len(features),
    )
    return basis.added_to(rule, spread * own[1:]).scaled(factor), held_out


def _fit_own_options(
    rules: OptionRules, rows: Sequence[Labelled], folds: NDArray[np.integer]
) -> tuple[OptionRules, Floats]:
    """Rescale the logits, and add a linear term in each option's contrast."""
    scores, width, size = [row.scores for row in rows], _width(rows), len(rows[0].scores.state)
    contrasts = np.zeros((len(rows), width, size))
    for own, row in zip(contrasts, scores, strict=True):
        own[: len(row.options), : row.contrasts.shape[1]] = row.contrasts
    basis = StateBasis.of(contrasts[[[place < len(row.options) for place in range(width)] for row in scores]])
    offset = padded((log_softmax(rules.own_logits(row)) for row in scores), width)
    rescaling, coordinates = _RESCALING * offset[..., None], contrasts @ basis.directions
    spread, (shared, _), factor, held_out = _cross_validated(
        {
            spread: SoftmaxProblem(offset, np.dstack([rescaling, spread * coordinates]), np.empty((len(rows), 0)))
            for spread in _OWN_STATES
        },
        _evidence(rows),
        folds,
    )
    kept = 1 + _RESCALING * shared[0]
    direction = spread * basis.directions @ shared[1:] + (kept * rules.direction if len(rules.direction) else 0)
    rules = replace(rules, scale=float(factor * kept * rules.scale), view_weights=factor * kept * rules.view_weights)
    return replace(rules, direction=factor * direction, calibrator=None, agreement=0.0), held_out


def _cross_validated(
    problems: Mapping[float, SoftmaxProblem], evidence: Evidence, folds: NDArray[np.integer]
) -> tuple[float, tuple[Floats, Floats], float, Floats]:
    """The best problem's key and solution, the factor that its logits need, and its out-of-fold probabilities."""
    if len(folds) < _FEWEST_TO_CHOOSE:
        problems = {min(problems): problems[min(problems)]}
    logits = {key: problem.out_of_fold(evidence, folds) for key, problem in problems.items()}
    factors = {key: best_scale(own, evidence) for key, own in logits.items()}
    best = min(problems, key=lambda key: evidence.loss(factors[key] * logits[key])[0])
    return best, problems[best].solve(evidence), factors[best], softmax(factors[best] * logits[best], axis=1)


def _fit_calibrator(
    name: str, logits: Floats, evidence: Evidence, folds: NDArray[np.integer]
) -> tuple[Calibrator, Floats]:
    if (evidence.support < 1).any():
        raise InputError(
            f"The calibrator `{name}` needs the correct option of every labelled row. Give gold `answers`, or leave "
            "out --calibrator."
        )
    unfitted = CALIBRATORS[name.removeprefix("ace-")]()
    if name.startswith("ace-"):
        unfitted = AdaptiveCalibratorEnsemble(unfitted)
    truth = np.where(evidence.named, logits, -np.inf).argmax(axis=1)

    def fitted_on(rows: NDArray[np.bool_]) -> Calibrator:
        return _adapted_calibrator(clone(unfitted).fit(logits[rows], truth[rows]), logits[rows])

    whole, held_out = fitted_on(np.ones(len(logits), bool)), softmax(logits, axis=1)
    for own in (folds == fold for fold in np.unique(folds)):
        # Where the other folds are too few to fit on, or all correct or all wrong, the raw softmax stays.
        with suppress(InputError):
            held_out[own] = calibrated(fitted_on(~own), logits[own])
    return whole, held_out


def _adapted_calibrator(calibrator: Calibrator, logits: Floats) -> Calibrator:
    """Fix ACE's weight from these rows. Other calibrators cannot adapt without labels, and are unchanged."""
    is_ace = isinstance(calibrator, AdaptiveCalibratorEnsemble)
    return copy.copy(calibrator).adapt(logits) if is_ace else calibrator


def _plain(rows: Sequence[OptionScores], width: int) -> Floats:
    return padded((log_softmax(row.log_probs) for row in rows), width)


def _width(rows: Sequence[Labelled]) -> int:
    return max(len(row.scores.options) for row in rows)


def _evidence(rows: Sequence[Labelled]) -> Evidence:
    positions = np.arange(_width(rows))
    return Evidence(np.array([np.isin(positions, row.named) for row in rows]), np.array([row.support for row in rows]))
