"""The label-free reports on an adapted head and its teachers."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, TypedDict

import numpy as np

_MIDDLE = (0.35, 0.65)
_COLLAPSED_SHARE = 0.8
Trust: TypeAlias = Literal["learned", "as it is", "left out"]


class Adaptation(TypedDict):
    """What a head records as `training["adaptation"]`."""

    distance: dict[str, float] | None
    estimated_accuracy: float
    source_mean_confidence: float
    share_in_middle: float
    collapsed: bool


def assess_adaptation(source: np.ndarray, adapted: np.ndarray, distance: Mapping[str, float] | None) -> Adaptation:
    """The metrics of the report, from the source's and the new head's confidences in the target rows."""
    in_middle = float(((adapted >= _MIDDLE[0]) & (adapted <= _MIDDLE[1])).mean())
    return {
        "distance": None if distance is None else dict(distance),
        "estimated_accuracy": float(adapted.mean()),
        "source_mean_confidence": float(source.mean()),
        "share_in_middle": in_middle,
        "collapsed": in_middle >= _COLLAPSED_SHARE,
    }


def adaptation_report(report: Adaptation) -> list[str]:
    """The report as sentences, for the terminal and the model card."""
    if report["distance"] is None:
        distance = "Distance from the source: unknown, because the source gave only confidences."
    else:
        parts = " and ".join(f"{value:.2f} in the {name}" for name, value in report["distance"].items())
        distance = f"Distance from the source's training rows, in standard deviations: {parts} (0 is no shift)."
    middle = f"{report['share_in_middle']:.0%} of the confidences lie between {_MIDDLE[0]} and {_MIDDLE[1]}"
    verdict = "they have collapsed to the middle and say little" if report["collapsed"] else "they have not collapsed"
    return [
        distance,
        f"Estimated accuracy: {report['estimated_accuracy']:.0%}. It is the mean confidence, not a measurement.",
        f"{middle}: {verdict}.",
        "Nothing is verified until some target rows are labelled: see `rapcal pick` and `rapcal recalibrate`.",
    ]


class Teaching(TypedDict):
    """One entry of `training["teachers"]`.

    Attributes:
        rows: The target's rows that it was asked about.
        failed: How many of them it failed on.
        source_rows: The labelled source rows that it was measured on.
    """

    name: str
    rows: int
    failed: int
    trust: Trust
    source_rows: int


def teaching_report(teachers: Iterable[Teaching]) -> list[str]:
    """A sentence on each teacher, for the terminal and the model card.

    >>> teaching_report([{"name": "samples:5", "rows": 900, "failed": 0, "trust": "learned", "source_rows": 240}])
    ['Teacher samples:5 judged 900 rows. How far to trust it was learned on 240 labelled source rows.']
    """
    return [f"Teacher {teacher['name']} {_work(teacher)}. {_trust(teacher)}." for teacher in teachers]


def _work(teacher: Teaching) -> str:
    judged = f"judged {teacher['rows'] - teacher['failed']:,} rows"
    return f"{judged} and failed on {teacher['failed']:,}" if teacher["failed"] else judged


def _trust(teacher: Teaching) -> str:
    measured = f"{teacher['source_rows']:,} labelled source rows"
    if teacher["trust"] == "learned":
        return f"How far to trust it was learned on {measured}"
    if teacher["trust"] == "left out":
        return "It was left out, because it said the same of every row"
    if teacher["source_rows"]:
        return f"It was taken as it is, because it was nearly always right on {measured}"
    return "It was taken as it is, with no labelled source rows to check it on"
