"""Drift of a log from a head's profiles: overall, in its latest rows, and by period."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np

from rapcal_hf.data.splits import AnyRow
from rapcal_hf.evaluation.drift import FALSE_ALARM_RATE, Signal, compare_with_any, has_drifted
from rapcal_hf.evaluation.spans import is_unscored_refusal
from rapcal_hf.evaluation.traffic import Profile, Traffic

# A long log would hide a change at its end, so suffixes of these lengths are tested separately.
_LATEST = (100, 400, 1600)
_FEWEST_IN_A_PERIOD = 100
_MOST_PERIODS = 12


class Verdict(NamedTuple):
    """The `signals` of the last `rows` rows, and the number of independent `questions` among them."""

    signals: dict[str, Signal]
    rows: int
    questions: int


class Period(TypedDict):
    """Some successive rows, from the time or row number `start` to `end`. `distance` is their largest signal's."""

    start: str
    end: str
    n: int
    estimated_accuracy: float | None
    distance: float
    drifted: bool


def detect_drift(rows: Sequence[AnyRow], profiles: Sequence[Profile], *, in_time_order: bool) -> Verdict:
    """Test all the rows and, if they are in time order, the latest. Return the longest stretch that drifted.

    >>> profile = Traffic([{"confidence": n / 500} for n in range(500)]).profile()
    >>> log = [{"confidence": n % 100 / 100} for n in range(2000)] + [{"confidence": 0.1}] * 50
    >>> detect_drift(log, [profile], in_time_order=True).rows
    100
    """
    sizes = [size for size in reversed(_LATEST) if in_time_order and 2 * size <= len(rows)]
    verdicts = []
    for size in (len(rows), *sizes):
        traffic = Traffic(rows[-size:])
        signals = compare_with_any(traffic, profiles, FALSE_ALARM_RATE / (1 + len(sizes)))
        verdicts.append(Verdict(signals, size, len(traffic.rows)))
        if has_drifted(signals):
            return verdicts[-1]
    return verdicts[0]


def periods_of(rows: Sequence[AnyRow], names: Sequence[str], profiles: Sequence[Profile]) -> list[Period]:
    """Split the rows into periods of equal size. `names` has each row's time or number."""
    count = min(_MOST_PERIODS, max(1, len(rows) // _FEWEST_IN_A_PERIOD))
    periods: list[Period] = []
    for start, end in pairwise(np.linspace(0, len(rows), count + 1).round().astype(int).tolist()):
        signals = compare_with_any(Traffic(rows[start:end]), profiles, FALSE_ALARM_RATE / count)
        periods.append(
            {
                "start": names[start],
                "end": names[end - 1],
                "n": end - start,
                "estimated_accuracy": estimated_accuracy(rows[start:end]),
                "distance": max((signal["distance"] for signal in signals.values()), default=0.0),
                "drifted": has_drifted(signals),
            }
        )
    return periods


def short_time(name: str, separator: str = " ") -> str:
    """Format a period's `start` or `end` for display.

    >>> short_time("2025-01-31T09:30:00+00:00"), short_time("row 101")
    ('2025-01-31 09:30:00', 'row 101')
    """
    return name.removesuffix("+00:00").replace("T", separator)


def answer_confidences(rows: Sequence[AnyRow]) -> list[float]:
    """The confidences of the rows that have one, and do not decline to answer."""
    return [row["confidence"] for row in rows if row.get("confidence") is not None and not is_unscored_refusal(row)]


def estimated_accuracy(rows: Sequence[AnyRow]) -> float | None:
    """The mean confidence of the answers. A repeat counts each time that it is asked."""
    return float(np.mean(confidences)) if (confidences := answer_confidences(rows)) else None
