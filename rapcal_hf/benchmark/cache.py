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
from rapcal_hf.backends.local import Advance, Engine, Generated
from rapcal_hf.heads.readings import Readings
from rapcal_hf.tasks.prompt_config import PromptConfig

# Raise this when a change to prompts, decoding or readings alters what a key stands for.
_VERSION = 1
CHUNK_ROWS = 400
INPUT_COLUMNS = ("question", "context", "messages")


class ReadingCache:
    """The answers and readings of one backbone and prompt.

    Args:
        folder: Where the chunks live. A stopped run finds its finished chunks there.
        backbone: What identifies the weights, such as their name, revision and type.
        prompt: The prompt of `load_engine`'s engine.
        load_engine: Called only when a chunk is missing; its engine reads `read_layers`.
    """

    def __init__(
        self,
        folder: Path,
        backbone: Mapping[str, Any],
        prompt: PromptConfig,
        load_engine: Callable[[], Engine],
    ) -> None:
        self._folder, self._load_engine = folder, load_engine
        self.identity = [_VERSION, dict(backbone), asdict(prompt)]

    def answer(self, rows: Sequence[Mapping[str, Any]]) -> Generated:
        """The backbone's own answers to one chunk."""
        return self._chunk(rows, None)

    def read(self, rows: Sequence[Mapping[str, Any]], predictions: list[str]) -> Readings:
        """Its readings of given answers to one chunk."""
        if self._path(rows, None).exists() and (own := self.answer(rows)).texts == predictions:
            return own.readings
        return self._chunk(rows, predictions).readings

    def _path(self, rows: Sequence[Mapping[str, Any]], predictions: Sequence[str] | None) -> Path:
        inputs = [[row.get(column) for column in INPUT_COLUMNS] for row in rows]
        key = json.dumps([self.identity, inputs, predictions], sort_keys=True)
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"

    def _chunk(self, rows: Sequence[Mapping[str, Any]], predictions: list[str] | None) -> Generated:
        path = self._path(rows, predictions)
        if not path.exists():
            with tqdm(total=len(rows), desc="Backbone", unit="row", leave=False) as bar:
                if predictions is None:
                    found = self._load_engine().answer(rows, advance=bar.update)
                else:
                    found = self._read(rows, predictions, bar.update)
            metadata = {"texts": json.dumps(found.texts), "truncated": json.dumps(found.truncated)}
            with atomic_file(path) as temporary:
                save_file({k: v.contiguous() for k, v in vars(found.readings).items()}, temporary, metadata)
        with safe_open(path, "pt") as file:
            readings = Readings(*(file.get_tensor(name) for name in ("tokens", "lengths", "states")))
            texts, truncated = (json.loads(file.metadata()[name]) for name in ("texts", "truncated"))
        return Generated(texts, truncated, readings)

    def _read(self, rows: Sequence[Mapping[str, Any]], predictions: list[str], advance: Advance) -> Generated:
        """Read another model's answers, except those that this one is known to have given too."""
        parts, order = [], []
        if self._path(rows, None).exists():
            own = self._chunk(rows, None)
            order = [i for i, text in enumerate(own.texts) if text == predictions[i]]
            parts.append(own.readings[order])
        if others := sorted(set(range(len(rows))) - set(order)):
            unread = [rows[i] for i in others], [predictions[i] for i in others]
            parts.append(self._load_engine().read(*unread, advance=advance))
        position = {row: i for i, row in enumerate(order + others)}
        readings = Readings.cat(parts)[[position[row] for row in range(len(rows))]]
        return Generated(predictions, [False] * len(rows), readings)
