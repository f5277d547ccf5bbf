"""Timing contenders in turn, and reporting the rounds."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from rapcal_hf.benchmark.results import Record, markdown_table
from rapcal_hf.core.checks import Floats

Result = TypeVar("Result")
# Opens one turn: entering it is the set-up, which is not timed, and gives the call that is.
Contender: TypeAlias = Callable[[], AbstractContextManager[Callable[[], Result]]]


def ready(call: Callable[..., Result], *arguments: object) -> Contender[Result]:
    """A contender that needs no set-up."""
    return lambda: nullcontext(partial(call, *arguments))


def alternate(
    contenders: Mapping[str, Contender[Result]], rounds: int
) -> tuple[dict[str, Floats], dict[str, list[Result]]]:
    """The seconds and the results of each contender in each round. Every other round runs them backward."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    turns = [name for index in range(rounds) for name in list(contenders)[:: -1 if index % 2 else 1]]
    for name in tqdm(turns, desc="Timing", unit="run", leave=False):
        with contenders[name]() as call:
            gc.collect(1)  # A full collection walks all of torch, which takes longer than a short turn.
            start = time.perf_counter()
            results[name].append(call())
            seconds[name].append(time.perf_counter() - start)
    return {name: np.array(own) for name, own in seconds.items()}, results


def measurement(what: str, values: ArrayLike, unit: str = "") -> Record:
    """One measurement, with a value for each round.

    >>> measurement("gain", [9, 3, 4], "times")["median"]
    4.0
    """
    rounds = np.atleast_1d(values).astype(float)
    return {"what": what, "unit": unit, "median": float(np.median(rounds)), "rounds": rounds.tolist()}


def agreement(what: str, ours: Sequence[str], theirs: Sequence[str]) -> Record:
    """The share of `theirs`, which may be only the first few replies, that are the same as `ours`."""
    same = [own == other for own, other in zip(ours, theirs, strict=False)]
    return {**measurement(what, 100 * np.mean(same), "%"), "of": len(same)}


def times(seconds: Mapping[str, Floats], of: str) -> list[Record]:
    return [measurement(f"{name}, {of}", own, "s") for name, own in seconds.items()]


def tables(records: Sequence[Record]) -> str:
    """The measurements that have a `work` and a `column` as one table, and then all with their range."""
    cells = {(own["work"], own["column"]): _number(own["median"]) for own in records if "column" in own}
    works, columns = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    summary = [[work, *(cells.get((work, column), "-") for column in columns)] for work in works]
    found = (["work", *columns], summary), (["what", "median", "range"], list(map(_cells, records)))
    return "\n\n".join(markdown_table(titles, rows) for titles, rows in found if rows)


def _cells(record: Record) -> list[str]:
    rounds = record["rounds"]
    spread = f"{_number(min(rounds))} to {_number(max(rounds))}" if len(rounds) > 1 else ""
    among = f" of {record['of']}" if "of" in record else ""
    return [record["what"], _amount(record["median"], record["unit"]) + among, spread]


def _amount(value: float, unit: str) -> str:
    return _number(value) + (unit if unit in ("", "%") else f" {unit}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
