"""Rows that belong together, such as the questions on one passage, count as one independent sample."""

from collections.abc import Collection
from itertools import count

import numpy as np
from numpy.typing import NDArray

from rapcal_hf.errors import InputError

# A name for each row's group. None leaves a row on its own.
Groups = Collection[object]


def number_groups(groups: Groups | None, n: int) -> NDArray[np.intp]:
    """Number the groups of `n` rows from 0: named ones in the order of their text, then the rows on their own.

    >>> number_groups(["b", None, "a", "b"], 4).tolist()
    [1, 2, 0, 1]
    """
    if groups is None:
        return np.arange(n)
    if len(groups) != n:
        raise InputError(f"Expected a group for each of the {n} scores, found {len(groups)}.")
    # A DataFrame's blank is NaN, which differs from itself.
    names = [None if group is None or group != group else str(group) for group in groups]
    numbers = {name: number for number, name in enumerate(sorted({name for name in names if name is not None}))}
    further = count(len(numbers))
    return np.array([next(further) if name is None else numbers[name] for name in names], dtype=np.intp)
