"""Which rows of a data set an experiment uses, and how each seed divides them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rapcal_hf.data.sample import SAMPLE_NAMES, sample_path


def locate_set(name: str, data_dir: Path) -> str | Path:
    """A file under `data_dir`, or else a bundled sample, or else the name itself, such as a Hub id."""
    if (data_dir / name).is_file():
        return data_dir / name
    return sample_path(name) if name in SAMPLE_NAMES else name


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
