"""ActCab (Liu et al., 2024): a linear probe on activations, trained on cross-validated soft labels."""

import numpy as np
import torch

from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.baselines.protocol import Method, training_and_validation
from rapcal_hf.calibration import bin_accuracy_labels
from rapcal_hf.data import Table
from rapcal_hf.data.splits import fold_ids
from rapcal_hf.readers.tokens import Readings
from rapcal_hf.training.labels import labels_of

_FOLDS, _BINS, _BATCH_SIZE = 10, 50, 128


class ActCab(Method):
    """sigmoid(w . h) on the answer's mean last-layer state. Another model's answers are read by the source model.

    Its authors train the fold probes for 2 epochs on far more rows; here they get `fold_epochs`.

    Args:
        learning_rates: The candidates, tuned on validation rows. The first is the authors'.
        epochs: The epochs of the final probe.
        fold_epochs: The epochs of the probes that give the soft labels.
        seed: The seed of the validation split, the folds and the batches.
    """

    def __init__(
        self,
        learning_rates: tuple[float, ...] = (1e-5, 1e-4, 1e-3),
        epochs: int = 100,
        fold_epochs: int = 20,
        seed: int = 0,
    ) -> None:
        self.learning_rates, self.epochs, self.fold_epochs, self.seed = learning_rates, epochs, fold_epochs, seed

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        training, validation = training_and_validation(rows, self.seed)
        states, labels = _states(training, backend), labels_of(training)
        folds, held_out = fold_ids(training, _FOLDS, self.seed), _states(validation, backend)
        probes = []
        for rate in self.learning_rates:
            out_of_fold = np.zeros(len(labels))
            for own in (folds == fold for fold in np.unique(folds)):
                probe = self._train(states[~own], labels[~own], rate, self.fold_epochs)
                out_of_fold[own] = (states[own] @ probe).sigmoid()
            probes.append(self._train(states, bin_accuracy_labels(out_of_fold, labels, _BINS), rate, self.epochs))
        self.probe_ = min(probes, key=lambda w: self._validation_brier((held_out @ w).sigmoid().numpy(), validation))

    def _score(self, rows: Table, backend: CachingBackend) -> np.ndarray:
        return (_states(rows, self.source_) @ self.probe_).sigmoid().numpy()

    def _train(self, states: torch.Tensor, targets: np.ndarray, rate: float, epochs: int) -> torch.Tensor:
        weights, goal = torch.zeros(states.shape[1], requires_grad=True), torch.tensor(targets, dtype=torch.float32)
        optimizer, generator = torch.optim.AdamW([weights], lr=rate), torch.Generator().manual_seed(self.seed)
        for _ in range(epochs):
            for batch in torch.randperm(len(states), generator=generator).split(_BATCH_SIZE):
                optimizer.zero_grad()
                ((states[batch] @ weights).sigmoid() - goal[batch]).square().mean().backward()
                optimizer.step()
        return weights.detach()


def _states(rows: Table, backend: CachingBackend) -> torch.Tensor:
    return Readings.of(backend.read(rows)).states[:, -1].clone()
