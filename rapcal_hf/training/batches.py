"""The dataset, collator and sampler for Trainer's data loaders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypedDict

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler
from transformers import TrainingArguments

from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.modeling.padding import pad_rows
from rapcal_hf.training.examples import Examples

Batch: TypeAlias = dict[str, torch.Tensor]
# The index of a row that only pads a batch. It has weight 0.
FILLER = -1


class Item(TypedDict, total=False):
    """One row of a batch: its `features`, or the inputs from which the backbone computes them."""

    index: int
    labels: np.float32
    features: np.ndarray
    prompt: list[int]
    answer: list[int]
    text_statistics: np.ndarray


class CalibrationDataset(Dataset):
    """Yields each span's features, or its tokens if `model`'s adapter is being trained.

    Evaluation spans carry `labels`, and those with NaN are skipped. Training spans carry only their `index`: the
    trainer owns their targets, so that an E-step reaches the loss whatever a loader's workers have copied.
    """

    def __init__(self, examples: Examples, model: CalibratedCausalLM | None, labels: np.ndarray | None = None) -> None:
        self.examples, self.labels = examples, labels
        self._spans = np.arange(len(examples.features)) if labels is None else np.flatnonzero(~np.isnan(labels))
        self._tokens = None
        if model is not None:
            predictions = [row["prediction"] for row in examples.table]
            self._tokens = model.backend.encode(model.head.task.shown_rows(examples.table), predictions)
            self._text_statistics = model.head.text_statistics(examples.table, predictions).numpy()

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: int) -> Item:
        item: Item = {"index": index}
        span = self._spans[index]
        if self.labels is not None:
            item["labels"] = np.float32(self.labels[span])
        if self._tokens is None:
            return {**item, "features": self.examples.features[span]}
        prompt, answer = (tokens[span] for tokens in self._tokens)
        return {**item, "prompt": prompt, "answer": answer, "text_statistics": self._text_statistics[span]}


def collate(items: Sequence[Item]) -> Batch:
    columns = {name: [item.get(name) for item in items] for name in items[0] if name not in ("prompt", "answer")}
    batch = {name: torch.from_numpy(np.array(values)) for name, values in columns.items()}
    if "prompt" in items[0]:
        batch |= pad_rows([item["prompt"] for item in items], [item["answer"] for item in items])
    return batch


@contextmanager
def keeping_every_row(args: TrainingArguments) -> Iterator[None]:
    """Turn off `dataloader_drop_last`, which Trainer would also apply to an evaluation's loader."""
    drops, args.dataloader_drop_last = args.dataloader_drop_last, False
    try:
        yield
    finally:
        args.dataloader_drop_last = drops


class EpochSampler(Sampler):
    """An order that depends only on the seed and on `epoch`, padded to whole batches on several processes.

    Left to itself, Accelerate evens out the processes' last batches with repeats, which would count twice.
    """

    def __init__(self, size: int, args: TrainingArguments) -> None:
        self.size, self.epoch = size, 0
        self.seed = args.seed if args.data_seed is None else args.data_seed
        self.shuffle = args.train_sampling_strategy != "sequential"
        self._fillers = -size % (args.train_batch_size * args.world_size) if args.world_size > 1 else 0

    def __len__(self) -> int:
        return self.size + self._fillers

    def __iter__(self) -> Iterator[int]:
        order = np.arange(self.size)
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        return iter(order.tolist() + [FILLER] * self._fillers)
