"""The calibration head: features in, the logit of being correct out."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from transformers.utils import ModelOutput

from rapcal_hf.data import Data, read_table
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.card import write_card
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.features import statistics, text_statistics
from rapcal_hf.heads.hub import PushToHubMixin
from rapcal_hf.heads.readings import POOLINGS, Readings
from rapcal_hf.heads.records import TrainingRecord
from rapcal_hf.heads.without_backbone import bounded_parts

# A feature further out than this many standard deviations counts as this many.
_CLIP = 6.0


@dataclass
class CalibratedOutput(ModelOutput):
    """The result of `forward`.

    Attributes:
        confidence: `(rows,)`, the probability that each answer is correct.
        confidence_logits: `(rows,)`, its logit.
        answer_nll: `(rows,)`, the negative log-likelihood of each answer and its end, if the backbone ran.
        penalty: The head's L2 term, for all training rows together.
        logits: The backbone's own output, only for a call that marks no answer.
    """

    confidence: torch.Tensor | None = None
    confidence_logits: torch.Tensor | None = None
    answer_nll: torch.Tensor | None = None
    penalty: torch.Tensor | None = None
    logits: torch.Tensor | None = None


class CalibrationHead(PushToHubMixin, nn.Module):
    """Maps an answer's features to its probability of being correct, always in float32.

    A `linear` head adds a linear term to its first statistic, the logit of a likelihood, so that untrained or
    regularised hard it gives that likelihood. An `mlp` head is RAPCal's: two layers on the answer's mean state.
    Either may carry a linear `correction` from `recalibrate`.
    """

    mean: torch.Tensor
    spread: torch.Tensor
    prior_scale: torch.Tensor
    correction: torch.Tensor

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.config, self.record = config, TrainingRecord()
        size = config.n_features
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        # The last entry of each vector below belongs to the intercept.
        self.register_buffer("correction", torch.zeros(size + 1))
        if config.kind == "mlp":
            states, width = size - config.n_statistics, config.hidden_width
            self.mlp = nn.Sequential(nn.Linear(states, width), nn.ReLU(), nn.Linear(width, 1))
        else:
            # Weights are kept in units of their prior, so that one penalty and one learning rate suit all.
            self.register_buffer("prior_scale", torch.ones(size + 1))
            self.weight = nn.Parameter(torch.zeros(size + 1))

    @property
    def is_trained(self) -> bool:
        return bool(self.config.training)

    def forward(self, features: torch.Tensor) -> CalibratedOutput:
        # In bfloat16 a sigmoid has a few dozen values above 0.9, which would tie the ranking.
        with torch.autocast(self.mean.device.type, enabled=False):
            features = features.to(self.mean)
            design = self.standardise(features)
            if self.config.kind == "mlp":
                logits, penalty = self.mlp(features[:, self.config.n_statistics :])[:, 0], None
            else:
                logits = features[:, 0] + design @ (self.weight * self.prior_scale)
                penalty = self.weight.square().sum() / 2
            logits = (logits + self.config.shift) / self.config.temperature + design @ self.correction
            return CalibratedOutput(confidence=logits.sigmoid(), confidence_logits=logits, penalty=penalty)

    def standardise(self, features: torch.Tensor) -> torch.Tensor:
        """Features in units of the training rows' spread, and a column of ones."""
        scaled = ((features.to(self.mean) - self.mean) / self.spread).clamp(-_CLIP, _CLIP)
        return nn.functional.pad(scaled, (0, 1), value=1.0)

    def features(
        self, readings: Readings, from_text: torch.Tensor, layers: Sequence[int] | None = None
    ) -> torch.Tensor:
        """`(rows, n_features)`. `layers` are those that `readings` holds, by default the head's own."""
        config = self.config
        parts = [statistics(readings, config.statistics, from_text, config.text_statistics)]
        if config.layer is not None:
            states = readings.states[:, list(layers or config.layers).index(config.layer)]
            parts += [states[:, POOLINGS.index(pooling)] for pooling in config.poolings]
        return torch.cat(parts, dim=1)

    def text_statistics(self, rows: Sequence[Mapping[str, Any]], predictions: Sequence[str]) -> torch.Tensor:
        return text_statistics(self.config.text_statistics, rows, predictions)

    def features_of_rows(self, data: Data) -> torch.Tensor:
        """The features of rows that carry `token_probs` or `raw_confidence`, for a head without a backbone."""
        column, table = self.config.reads, read_table(data)
        if column == "backbone":
            raise InputError("This head reads a backbone's states. Load it with CalibratedCausalLM instead.")
        table.require(column, hint=f"This head has no backbone and reads `{column}`.")
        probabilities = [row[column] if column == "token_probs" else [row[column]] for row in table]
        from_text = self.text_statistics(table, [row.get("prediction") or "" for row in table])
        parts = bounded_parts(probabilities)
        return torch.cat([self.features(Readings.from_probabilities(probabilities[p]), from_text[p]) for p in parts])

    def score(self, data: Data) -> list[float]:
        """The confidence of each row, for a head without a backbone."""
        return self.predict(self.features_of_rows(data)).tolist()

    @torch.no_grad()
    def predict(self, features: Any, *, logits: bool = False) -> np.ndarray:
        """Confidences, or their logits, for an array of features that may lie on disk."""
        name = "confidence_logits" if logits else "confidence"
        found = [self(block)[name].cpu().numpy() for block in blocks(features)]
        return np.concatenate([np.empty(0), *found])

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **hub_options: Any) -> "CalibrationHead":
        """Load a head alone, from a folder or the Hub (`revision`, `subfolder`, `token` and the like)."""
        folder = storage.require_head(name, **hub_options)
        # The random start is overwritten at once, and must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            head = cls(storage.read_config(folder))
        head.load_weights(folder)
        head.record = TrainingRecord.read(folder)
        return head.eval()

    def load_weights(self, folder: Path) -> None:
        self.load_state_dict(storage.read_tensors(folder / storage.WEIGHTS_FILE, self.state_dict()))

    def save_pretrained(
        self, folder: str | os.PathLike[str], state_dict: Mapping[str, Any] | None = None, **_: Any
    ) -> None:
        """Save into `folder`, replacing an earlier head there in one step."""
        if self.config.has_adapter:
            raise HeadError("This head belongs with a LoRA. Save both, with CalibratedCausalLM.save_pretrained.")
        with storage.replacing_head(Path(folder)) as staged:
            self.write_files(staged, state_dict)

    def write_files(self, folder: Path, state_dict: Mapping[str, Any] | None = None) -> None:
        tensors = {key: value.float().contiguous().cpu() for key, value in (state_dict or self.state_dict()).items()}
        save_file(tensors, folder / storage.WEIGHTS_FILE)
        (folder / storage.CONFIG_FILE).write_text(self.config.to_json_string())
        if not self.config.has_adapter:
            (folder / storage.MARKER_FILE).write_text(json.dumps({"model_type": "rapcal"}) + "\n")
        self.record.write(folder)
        write_card(folder, self.config, self.record)

    def reader_digest(self) -> str:
        """A key for caches, of all that shapes the features. Heads that share it can share a pass."""
        own = ("shift", "temperature", "hidden_width", "grader", "training")
        return digest_of({key: value for key, value in self.config.to_dict().items() if key not in own})

    def digest(self) -> str:
        """A key for caches, of all that shapes the confidences and flags."""
        return digest_of([self.config.to_dict(), sorted(self.record.seen)], self.state_dict())

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "CalibrationHead":
        """Follow the surrounding model to another device, but not to another type."""

        def keep_type(tensor: torch.Tensor) -> torch.Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(keep_type, recurse)


def digest_of(about: Any, tensors: Mapping[str, torch.Tensor] | None = None) -> str:
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for tensor in (tensors or {}).values():
        digest.update(tensor.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def blocks(features: Any, size: int = 4096) -> Iterable[torch.Tensor]:
    """The rows of a tensor or of an array on disk, a bounded number at a time."""
    for start in range(0, len(features), size):
        block = features[start : start + size]
        yield block if torch.is_tensor(block) else torch.tensor(np.asarray(block))
