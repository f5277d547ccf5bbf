"""Taking a head to unlabelled rows: what adapting needs to know of it, and how its logits then move."""

from typing import Any, TypedDict

import numpy as np

from rapcal_hf.calibration.safe_shift import (
    OOD_TEMPERATURE,
    LogitMap,
    bounded_accuracy,
    bounded_temperature,
    shrunk_accuracy,
)
from rapcal_hf.core.checks import Floats
from rapcal_hf.data import Table
from rapcal_hf.evaluation.drift import compare, compare_with_any
from rapcal_hf.evaluation.traffic import Profile, Traffic
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.records import recorded_traffic

# Fewer rows may hide a change of domain.
_FEWEST_TO_RULE_OUT_A_SHIFT = 100
# The drift up to which rows are the source's own kind, and that from which they are another domain.
_DISTANCES = (0.1, 0.25)


class SourceSummary(TypedDict):
    """What a source head tells of itself, in this process or from a server. It has no weight and no text.

    Attributes:
        trust: Its weight on out-of-distribution answers, if it was fitted with a fallback.
        traffic: Profiles of the rows that it is calibrated for.
    """

    trust: float | None
    traffic: list[Profile]


def summary_of(head: CalibrationHead) -> SourceSummary | None:
    """None if its task has no untrained score that holds in any domain."""
    if head.task.portable_statistics is None:
        return None
    training = head.config.training
    settings = training.get("settings", {})
    is_for_other_domains = settings.get("expect_shift") and "recalibrated_on" not in training
    return {
        "trust": None if head.fallback is None else settings.get("trust_elsewhere"),
        "traffic": [] if is_for_other_domains else recorded_traffic(head.config),
    }


def is_summary(reply: Any) -> bool:
    """Whether a server's reply can be used as a `SourceSummary`. Its profiles are tried on a row with every signal."""
    row = {"question": "Why?", "context": "So.", "prediction": "So", "flags": ["truncated"]}
    traffic = Traffic([row | dict.fromkeys(("confidence", "likelihood", "raw_confidence"), 0.5)])
    try:
        for profile in reply["traffic"]:
            compare(traffic, profile)
        return reply["trust"] is None or 0 <= reply["trust"] <= 1
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return False


def safe_map(
    source: SourceSummary,
    rows: Table,
    confidence: Floats,
    untrained: Floats,
    *,
    has_states: bool,
    threshold: float | None,
    pivot: float | None,
) -> LogitMap:
    """How to move a source's `confidence` in the target's `rows`. On rows like its own, it stays as it is.

    Args:
        source: Its summary.
        rows: The replies, as the source scored them.
        confidence: Its confidence in each.
        untrained: That of the target's head, before any training.
        has_states: Whether that head reads hidden states. It then starts from the answer's likelihood.
        threshold: The source's ATC threshold.
        pivot: The accuracy, if the user knows it.
    """
    trust, mean, plain = source["trust"], float(confidence.mean()), float(untrained.mean())
    if trust is not None:
        # The source has shrunk towards a likelihood already, and a column's own score is a worse guess than that.
        accuracy = shrunk_accuracy(confidence, threshold, plain if has_states else mean, trust)
        temperature = OOD_TEMPERATURE
    else:
        accuracy = bounded_accuracy(confidence, threshold, plain)
        temperature = bounded_temperature(confidence, untrained, accuracy)
    size = _size_of_shift(Traffic(rows), source["traffic"])
    accuracy = mean + size * (accuracy - mean) if pivot is None else pivot
    return LogitMap.to_mean(confidence, accuracy, 1 + size * (temperature - 1))


def _size_of_shift(traffic: Traffic, profiles: list[Profile]) -> float:
    """From 0, for rows like the source's own, to 1, for another domain or where that cannot be ruled out."""
    signals = compare_with_any(traffic, profiles) if profiles else {}
    if not signals or len(traffic.rows) < _FEWEST_TO_RULE_OUT_A_SHIFT:
        return 1.0
    distance = max(signal["distance"] * signal["drifted"] for signal in signals.values())
    return float(np.interp(distance, _DISTANCES, (0, 1)))


def copy_weights(source: CalibrationHead, head: CalibrationHead, move: LogitMap) -> None:
    """Make `head` give the confidences of `source`, which reads the same features, under `move`."""
    head.set_fallback(source.config.fallback_directions)
    head.load_state_dict(source.state_dict())
    head.config.shift = source.config.shift + move.shift * source.config.temperature
    head.config.temperature = source.config.temperature * move.temperature
    head.correction /= move.temperature
    head.config.training["copied_from"] = source.fingerprint
    head.record.seen |= source.record.seen
    head.record.umask |= source.record.umask
