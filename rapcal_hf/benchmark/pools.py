"""Which rows of a data set an experiment uses, and how each seed divides them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def draw_pool(rows: Iterable[Mapping[str, Any]], size: int) -> list[int]:
    """The positions of `size` distinct questions, chosen by hash so that a smaller pool begins a larger one."""
    first_of: dict[bytes, int] = {}
    for position, row in enumerate(rows):
        text = row.get("question") or json.dumps(row["messages"], sort_keys=True)
        first_of.setdefault(hashlib.sha256(" ".join(text.casefold().split()).encode()).digest(), position)
    return [first_of[digest] for digest in sorted(first_of)[:size]]


def split_pool(size: int, train_share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test positions of one seed. A pool is in hash order, which serves as seed 0's."""
    order = np.random.default_rng(seed).permutation(size) if seed else np.arange(size)
    cut = round(size * train_share)
    return order[:cut], order[cut:]
