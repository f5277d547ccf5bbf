"""This package's heads as a `Method`, trained as `rapcal fit` and `rapcal adapt` train them."""

import copy
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch.nn import Parameter

from rapcal_hf.baselines.protocol import Method
from rapcal_hf.baselines.reader import Reader
from rapcal_hf.data import Table
from rapcal_hf.heads.head import CalibrationHead, digest_of
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.training.callbacks import silence_logs
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.examples import Examples, Model, head_of
from rapcal_hf.training.presets import paper_lora_config
from rapcal_hf.training.rank_push import RankPushConfig, RankPushTrainer
from rapcal_hf.workflows._fit import train_source


class RAPCal(Method):
    """A source head and, once `adapt` has been called, a target head that learned from it.

    Args:
        preset: `default` or `paper`.
        lora: Whether both stages train the paper's LoRA, which leaves the given model as it is.
        fit_settings: Fields of `EMCalibrationConfig`.
        adapt_settings: Fields of `RankPushConfig`.
        seed: The trainers' seed.
    """

    trainer_class: type[RankPushTrainer] = RankPushTrainer

    def __init__(
        self,
        preset: str = "default",
        lora: bool = False,
        fit_settings: Mapping[str, Any] | None = None,
        adapt_settings: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.preset, self.lora, self.seed = preset, lora, seed
        self.fit_settings, self.adapt_settings = fit_settings, adapt_settings

    def _fit(self, rows: Table, reader: Reader) -> None:
        self.model_: Model = self._source_model(rows, reader)
        self.reader_ = reader

    def _source_model(self, rows: Table, reader: Reader) -> Model:
        content = [[row.get(name) for name in ("question", "messages", "prediction", "correct")] for row in rows]
        key = digest_of([self.preset, self.lora, self.fit_settings, self.seed, content])
        if key not in reader.fitted:
            with self._stage(EMCalibrationConfig, self.fit_settings, rows, reader) as (model, examples, args, lora):
                train_source(model, examples, args, lora, quiet=True)
            reader.fitted[key] = model
        return reader.fitted[key]

    def _adapt(self, rows: Table, reader: Reader) -> None:
        confidence = self._score(rows, reader).tolist()
        scored = rows.with_rows({**row, "confidence": value} for row, value in zip(rows, confidence, strict=True))
        with self._stage(RankPushConfig, self.adapt_settings, scored, reader) as (model, examples, args, lora):
            args.save_strategy = "no"
            if args.atc_threshold is None:
                args.atc_threshold = head_of(self.model_).config.atc_threshold
            trainer = self.trainer_class(model, args, train_dataset=examples, peft_config=lora)
            silence_logs(trainer)
            trainer.train()
        self.model_, self.reader_ = model, reader

    def _score(self, rows: Table, reader: Reader) -> np.ndarray:
        """A head reads its own backbone, whichever model gave the answers."""
        if isinstance(self.model_, CalibrationHead):
            return self.model_.predict(self.reader_.examples(self.model_, rows).features)
        return np.array(self.reader_.per_row(rows, self.model_.score, self.model_.digest()))

    @contextmanager
    def _stage(
        self, config: type[CalibrationConfig], settings: Mapping[str, Any] | None, rows: Table, reader: Reader
    ) -> Iterator[tuple[Model, Examples, Any, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            args = config(folder, preset=self.preset, seed=self.seed, disable_tqdm=not self.lora, **(settings or {}))
            head = reader.new_head(str(args.head_type))
            model = sharing_weights(reader.model) if self.lora else head
            yield model, reader.examples(head, rows), args, paper_lora_config() if self.lora else None


def sharing_weights(model: CalibratedCausalLM) -> CalibratedCausalLM:
    """A copy that can take a LoRA of its own. The backbone's weights are frozen, so they need no second copy."""
    # New objects on the same memory, so that moving the copy leaves the model. Quantised weights never move.
    shared = {id(w): copy.copy(w) if type(w) is Parameter else w for w in model.backbone.parameters()}
    return copy.deepcopy(model, shared)
