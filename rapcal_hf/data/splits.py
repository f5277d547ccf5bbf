"""Divide rows so that the repeats of a question always stay together."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rapcal_hf.errors import InputError

__all__ = ["fold_ids", "question_key", "split_by_question"]


def question_key(row: Mapping[str, Any]) -> str:
    """Return a text that the repeats of a question share, whatever their case, spacing and closing mark.

    A conversation's key is made of its user turns. A row that has no question is keyed by its answer.
    """
    columns = ("id", "prediction", "token_probs", "raw_confidence")
    return _normalised_question(row) or json.dumps([row.get(column) for column in columns])


def split_by_question(
    rows: Sequence[Mapping[str, Any]], fraction: float, seed: int = 0
) -> tuple[list[int], list[int]]:
    """Return the positions of the training rows and of the held-out rows, each in rising order.

    About `fraction` of the rows are held out: at least one question if it is above zero, and never all.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"The held-out fraction must be at least 0 and below 1, found {fraction}.")
    wanted = max(1, round(fraction * len(rows))) if fraction else 0
    held_out: set[int] = set()
    groups = _shuffled_groups(rows, seed)
    for group in groups[:-1]:
        # A much-repeated question is passed over where it would overshoot by more than it fills.
        if len(group) < 2 * (wanted - len(held_out)):
            held_out.update(group)
    if wanted and not held_out and len(groups) > 1:
        smallest = min(groups, key=len)
        held_out.update(smallest)
    return [index for index in range(len(rows)) if index not in held_out], sorted(held_out)


def fold_ids(rows: Sequence[Mapping[str, Any]], n_folds: int, seed: int = 0) -> NDArray[np.int64]:
    """Return each row's fold, from 0. Sizes are near equal; with too few questions the last are empty."""
    if n_folds < 1:
        raise InputError(f"The number of folds must be 1 or more, found {n_folds}.")
    folds = np.zeros(len(rows), dtype=np.int64)
    sizes = [0] * n_folds
    for group in sorted(_shuffled_groups(rows, seed), key=len, reverse=True):
        smallest = sizes.index(min(sizes))
        folds[group] = smallest
        sizes[smallest] += len(group)
    return folds


def _normalised_question(row: Mapping[str, Any]) -> str:
    asked = [turn["content"] or "" for turn in row.get("messages") or () if turn["role"] == "user"]
    text = " ".join(asked) or row.get("question") or ""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split()).rstrip("?.!。 ")


def _shuffled_groups(rows: Sequence[Mapping[str, Any]], seed: int) -> list[list[int]]:
    """Group positions by question. A hash orders the groups, so the order of the rows plays no part."""
    groups: dict[str | int, list[int]] = {}
    for index, row in enumerate(rows):
        groups.setdefault(_normalised_question(row) or index, []).append(index)
    order = sorted(groups, key=lambda key: hashlib.sha256(f"{seed}:{key!a}".encode()).digest())
    return [groups[key] for key in order]
