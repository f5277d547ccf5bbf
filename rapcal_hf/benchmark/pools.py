"""Which rows of a data set an experiment uses, and how each seed divides them."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rapcal_hf.data import Row
from rapcal_hf.data.sample import SAMPLE_NAMES, sample_path


def locate_set(name: str, data_dir: Path) -> str | Path:
    """A file under `data_dir`, or else a bundled sample, or else the name itself, such as a Hub id."""
    if (data_dir / name).is_file():
        return data_dir / name
    return sample_path(name) if name in SAMPLE_NAMES else name


def draw_pool(rows: Iterable[Row], size: int) -> list[int]:
    """The positions of `size` distinct questions, chosen by hash so that a smaller pool begins a larger one.

    The same words about another `context` are another question.

    >>> sorted(draw_pool([{"question": "Why?"}, {"question": " why? "}, {"question": "How?"}], 5))
    [0, 2]
    """
    first_of: dict[tuple[bytes, str], int] = {}
    for position, row in enumerate(rows):
        text = row.get("question") or json.dumps(row["messages"], sort_keys=True)
        digest = hashlib.sha256(" ".join(text.casefold().split()).encode()).digest()
        first_of.setdefault((digest, str(row.get("context") or "")), position)
    return [first_of[key] for key in sorted(first_of)[:size]]


def split_pool(size: int, train_share: float, seed: int) -> tuple[list[int], list[int]]:
    """The training and the test positions of one seed. A pool is in hash order, which serves as seed 0's.

    >>> split_pool(5, 0.6, seed=0)
    ([0, 1, 2], [3, 4])
    """
    order = np.random.default_rng(seed).permutation(size) if seed else np.arange(size)
    cut = round(size * train_share)
    return order[:cut].tolist(), order[cut:].tolist()
