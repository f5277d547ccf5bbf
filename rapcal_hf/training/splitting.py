"""Splitting a batch that runs out of memory, with the same result as the whole batch."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import torch

from rapcal_hf.backends.engine.memory import halved, is_out_of_memory
from rapcal_hf.training.batches import Batch

Result = TypeVar("Result")
# What Trainer's `prediction_step` gives: the mean loss, the confidences and the labels.
Prediction: TypeAlias = tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None]


class BatchSplitter:
    """Runs batches whole until memory runs out, and from then on in parts that fit.

    Args:
        enabled: Several processes must make the same calls, so one of them cannot split a batch on its own.
    """

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._sizes: dict[str, int] = {}

    def train(
        self, step: Callable[[Batch], torch.Tensor], batch: Batch, parameters: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """Add the batch's gradients to those of `parameters`. `step` gives a part's share of the loss."""
        if not self._enabled:
            return step(batch)
        accumulated = [None if parameter.grad is None else parameter.grad.clone() for parameter in parameters]

        def run(parts: list[Batch]) -> torch.Tensor:
            # A backward pass that failed has already added some of its gradients.
            for parameter, gradient in zip(parameters, accumulated, strict=True):
                parameter.grad = None if gradient is None else gradient.clone()
            return torch.stack([step(part) for part in parts]).sum()

        return self._in_parts("train", run, batch)

    def predict(self, step: Callable[[Batch], Prediction], batch: Batch) -> Prediction:
        """Concatenate the parts' predictions, and weight their losses by their sizes."""

        def run(parts: list[Batch]) -> Prediction:
            losses, *columns = zip(*map(step, parts), strict=True)
            loss = sum(loss * len(part["index"]) for loss, part in zip(losses, parts, strict=True))
            confidence, labels = (None if column[0] is None else torch.cat(column) for column in columns)
            return loss / len(batch["index"]), confidence, labels

        return self._in_parts("predict", run, batch) if self._enabled else step(batch)

    def _in_parts(self, job: str, run: Callable[[list[Batch]], Result], batch: Batch) -> Result:
        rows = len(batch["index"])
        size = min(rows, self._sizes.get(job, rows))
        while True:
            try:
                starts = range(0, rows, size)
                return run([{name: column[at : at + size] for name, column in batch.items()} for at in starts])
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            size = self._sizes[job] = halved(size)  # Out here, the error no longer holds the failed pass's tensors.
