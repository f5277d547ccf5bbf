"""Rows with their features, computed once and kept on disk."""

import errno
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from safetensors import safe_open
from safetensors.torch import save_file
from tqdm.auto import tqdm

from rapcal_hf._atomic import atomic_file
from rapcal_hf.backends.local import Advance
from rapcal_hf.data import Row, Table
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.answers import Answer, with_answer
from rapcal_hf.modeling.model import CHUNK_ROWS, CalibratedCausalLM
from rapcal_hf.training.labels import require_no_stray_labels

Model = CalibratedCausalLM | CalibrationHead
# In a trainer's output folder: finished chunks of features, so that a rerun does not compute them again.
WORK_FOLDER = ".rapcal-work"
_INPUT_COLUMNS = ("question", "context", "messages", "prediction")


@dataclass
class Examples:
    """Rows that all have a prediction, the features of each, and the length of each answer in tokens."""

    table: Table
    features: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def select(self, indices: Sequence[int]) -> "Examples":
        features = _array_on_disk(len(indices), self.features.shape[1])
        for start in range(0, len(indices), CHUNK_ROWS):
            features[start : start + CHUNK_ROWS] = self.features[indices[start : start + CHUNK_ROWS]]
        return Examples(self.table.select(indices), features, self.lengths[list(indices)])

    def with_rows(self, rows: Sequence[Row]) -> "Examples":
        return Examples(self.table.with_rows(rows), self.features, self.lengths)


def head_of(model: Model) -> CalibrationHead:
    return model if isinstance(model, CalibrationHead) else model.head


def featurise(model: Model, table: Table, work_folder: Path, batch_size: int, title: str = "Reading") -> Examples:
    """Read each row's prediction, answering first where it has none.

    Processes share out the chunks, and each gets all rows back, so they need one file system.
    """
    if isinstance(model, CalibrationHead):
        lengths = np.array([len(row.get("token_probs") or ()) for row in table])
        return Examples(table, model.features_of_rows(table).numpy(), lengths)
    table.require("question")
    require_no_stray_labels(table)
    state, reader = PartialState(), model.reader_digest()
    chunks = [table[start : start + CHUNK_ROWS] for start in range(0, len(table), CHUNK_ROWS)]
    paths = [work_folder / f"{_chunk_key(reader, chunk)}.safetensors" for chunk in chunks]
    mine = list(zip(chunks, paths, strict=True))[state.process_index :: state.num_processes]
    todo = [(chunk, path) for chunk, path in mine if not path.exists()]
    hidden = not todo or not state.is_main_process
    with tqdm(total=sum(len(chunk) for chunk, _ in todo), desc=title, unit="row", disable=hidden) as bar:
        for chunk, path in todo:
            _compute_chunk(model, chunk, path, batch_size, bar.update)
    state.wait_for_everyone()
    features = _array_on_disk(len(table), model.head.config.n_features)
    rows: list[Row] = []
    lengths_by_chunk = []
    for chunk, path in zip(chunks, paths, strict=True):
        with safe_open(path, "np") as file:
            features[len(rows) : len(rows) + len(chunk)] = file.get_tensor("features")
            lengths_by_chunk.append(file.get_tensor("lengths"))
            answers = json.loads(file.metadata()["answers"])
        rows += [with_answer(row, Answer(*answer)) for row, answer in zip(chunk, answers, strict=True)]
    return Examples(table.with_rows(rows), features, np.concatenate(lengths_by_chunk))


def _compute_chunk(model: CalibratedCausalLM, chunk: Table, path: Path, batch_size: int, advance: Advance) -> None:
    found = model.assess(chunk, batch_size=batch_size, advance=advance)
    # Heads that read alike share these files, and what one of them has seen is nothing to the next.
    flags = [[flag for flag in a.flags if flag != "seen_in_training"] for a in found.answers]
    answers = json.dumps([[a.text, a.confidence, a.likelihood, f] for a, f in zip(found.answers, flags, strict=True)])
    with atomic_file(path) as draft:
        tensors: dict[str, torch.Tensor] = {"features": found.features, "lengths": found.lengths}
        save_file(tensors, draft, {"answers": answers})


def _chunk_key(reader: str, chunk: Table) -> str:
    inputs: Any = [[row.get(column) for column in _INPUT_COLUMNS] for row in chunk]
    return hashlib.sha256(json.dumps([reader, inputs], default=str).encode()).hexdigest()[:32]


def _array_on_disk(rows: int, width: int) -> np.ndarray:
    if not rows:
        return np.empty((0, width), dtype=np.float32)
    # The file has no name, so it goes with the last reference to it, whatever ends the process.
    with tempfile.TemporaryFile() as file:
        # A full disk is an error here. Met later through the map, it would end the process with SIGBUS.
        if hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(file.fileno(), 0, 4 * rows * width)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
        return np.memmap(file, dtype=np.float32, mode="w+", shape=(rows, width))
