"""Answers and readings on disk, in chunks, under a key of everything that affects them."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from tqdm.auto import tqdm

from rapcal_hf._atomic import atomic_file
from rapcal_hf.heads.prompt_config import PromptConfig
from rapcal_hf.heads.readings import Readings
from rapcal_hf.modeling.engine import Engine, Generated

# Raise this when a change to prompts, decoding or readings alters what a key stands for.
_VERSION = 1
_CHUNK_ROWS = 400
_INPUT_COLUMNS = ("question", "context", "messages")


def cached_layers(depth: int) -> list[int]:
    """The layers that are kept, so that heads on any of them share one pass of the backbone."""
    return sorted({max(1, round(depth * share)) for share in (1 / 2, 2 / 3, 5 / 6, 1)})


class ReadingCache:
    """The answers and readings of one backbone and prompt.

    Args:
        folder: Where the chunks live. A stopped run finds its finished chunks there.
        backbone: What identifies the weights, such as their name, revision and type.
        prompt: The prompt of `load_engine`'s engine.
        load_engine: Called only when a chunk is missing; its engine reads `cached_layers`.
    """

    def __init__(
        self,
        folder: Path,
        backbone: Mapping[str, Any],
        prompt: PromptConfig,
        load_engine: Callable[[], Engine],
    ) -> None:
        self._folder, self._load_engine = folder, load_engine
        self._identity = [_VERSION, dict(backbone), asdict(prompt)]

    def answer(self, rows: Sequence[Mapping[str, Any]]) -> Generated:
        return self._chunks(rows, None)

    def read(self, rows: Sequence[Mapping[str, Any]], predictions: Sequence[str]) -> Readings:
        return self._chunks(rows, predictions).readings

    def _chunks(self, rows: Sequence[Mapping[str, Any]], predictions: Sequence[str] | None) -> Generated:
        parts = []
        for start in tqdm(range(0, len(rows), _CHUNK_ROWS), desc="Chunks", leave=False, delay=2):
            span = range(start, min(start + _CHUNK_ROWS, len(rows)))
            given = None if predictions is None else [predictions[i] for i in span]
            parts.append(self._chunk([rows[i] for i in span], given))
        return Generated(
            [text for part in parts for text in part.texts],
            [cut for part in parts for cut in part.truncated],
            Readings.cat([part.readings for part in parts]),
        )

    def _path(self, rows: Sequence[Mapping[str, Any]], predictions: Sequence[str] | None) -> Path:
        inputs = [[row.get(column) for column in _INPUT_COLUMNS] for row in rows]
        key = json.dumps([self._identity, inputs, predictions], sort_keys=True)
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"

    def _chunk(self, rows: Sequence[Mapping[str, Any]], predictions: list[str] | None) -> Generated:
        path = self._path(rows, predictions)
        if not path.exists():
            found = self._load_engine().answer(rows) if predictions is None else self._read(rows, predictions)
            metadata = {"texts": json.dumps(found.texts), "truncated": json.dumps(found.truncated)}
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_file(path) as temporary:
                save_file({k: v.contiguous() for k, v in vars(found.readings).items()}, temporary, metadata)
        with safe_open(path, "pt") as file:
            readings = Readings(*(file.get_tensor(name) for name in ("tokens", "lengths", "states")))
            return Generated(*(json.loads(file.metadata()[name]) for name in ("texts", "truncated")), readings)

    def _read(self, rows: Sequence[Mapping[str, Any]], predictions: list[str]) -> Generated:
        """Read another model's answers, except those that this one is known to have given too."""
        parts, order = [], []
        if self._path(rows, None).exists():
            own = self._chunk(rows, None)
            order = [i for i, text in enumerate(own.texts) if text == predictions[i]]
            parts.append(own.readings[order])
        if others := sorted(set(range(len(rows))) - set(order)):
            parts.append(self._load_engine().read([rows[i] for i in others], [predictions[i] for i in others]))
        position = {row: i for i, row in enumerate(order + others)}
        readings = Readings.cat(parts)[[position[row] for row in range(len(rows))]]
        return Generated(predictions, [False] * len(rows), readings)
