"""Timing contenders in turn, and reporting the rounds."""

import gc
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from rapcal_hf.benchmark.studies._common import Record, markdown_table

_RELATIONS = {"at least": operator.ge, "at most": operator.le}


def alternate(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The seconds and the results of each contender in each round. Every other round runs them backward."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results: dict[str, list[Any]] = {name: [] for name in contenders}
    turns = [name for index in range(rounds) for name in list(contenders)[:: -1 if index % 2 else 1]]
    for name in tqdm(turns, desc="Timing", unit="run", leave=False):
        gc.collect()
        start = time.perf_counter()
        results[name].append(contenders[name]())
        seconds[name].append(time.perf_counter() - start)
    return {name: np.array(own) for name, own in seconds.items()}, results


def figure(what: str, values: Any, unit: str = "", goal: tuple[str, float] | None = None) -> Record:
    """One measurement, with a value for each round. A `goal` is "at least" or "at most" a number."""
    rounds = np.atleast_1d(values).astype(float)
    median = float(np.median(rounds))
    met = None if goal is None else bool(_RELATIONS[goal[0]](median, goal[1]))
    return {"what": what, "unit": unit, "median": median, "rounds": rounds.tolist(), "goal": goal, "met": met}


def times(seconds: Mapping[str, Any], of: str) -> list[Record]:
    return [figure(f"{name}, {of}", own, "s") for name, own in seconds.items()]


def tables(records: Sequence[Record]) -> str:
    """The figures that have a goal, then those behind them."""
    with_goal = [
        [
            *_cells(record),
            f"{record['goal'][0]} {_amount(record['goal'][1], record)}",
            "yes" if record["met"] else "no",
        ]
        for record in records
        if record["goal"]
    ]
    others = [_cells(record) for record in records if not record["goal"]]
    header = ["what", "median", "range"]
    return f"{markdown_table([*header, 'goal', 'met'], with_goal)}\n\n{markdown_table(header, others)}"


def _cells(record: Record) -> list[str]:
    rounds = record["rounds"]
    spread = f"{_number(min(rounds))} to {_number(max(rounds))}" if len(rounds) > 1 else ""
    return [record["what"], _amount(record["median"], record), spread]


def _amount(value: float, record: Record) -> str:
    unit = record["unit"]
    return _number(value) + (unit if unit in ("", "%") else f" {unit}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
