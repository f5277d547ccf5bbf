"""This package's heads as a `Method`, trained as `rapcal fit` and `rapcal adapt` train them."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from peft import PeftConfig

from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.baselines.fingerprints import fingerprint, installation, values_digest
from rapcal_hf.baselines.protocol import Method
from rapcal_hf.data import Table
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.opening import Model, head_of, sharing_weights
from rapcal_hf.readers.tokens import Readings
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.training.callbacks import silence_logs
from rapcal_hf.training.config import CalibrationConfig, paper_lora_config
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.estimator import HELD_OUT_SHARE
from rapcal_hf.training.examples import Examples
from rapcal_hf.training.rank_push import RankPushConfig, RankPushTrainer
from rapcal_hf.training.span_estimator import SpanEstimator
from rapcal_hf.training.start import with_new_head

Config = TypeVar("Config", bound=CalibrationConfig)


class RAPCal(Method):
    """A source head and, once `adapt` has been called, a target head that learned from it.

    Args:
        preset: `default` or `paper`.
        lora: Whether both stages train the paper's LoRA. The given model is not modified.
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

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        self.model_: Model = self._source_model(rows, backend)
        self.backend_ = backend

    def _source_model(self, rows: Table, backend: CachingBackend) -> Model:
        # Methods share a source head unless one has a `_stage` of its own, which may read any of its settings.
        stage = type(self)._stage
        own = () if stage is RAPCal._stage else (type(self), self.get_params())
        code = fingerprint(stage, EMCalibrationConfig, SpanEstimator, *own).digest
        key = values_digest([code, self.preset, self.lora, self.fit_settings, self.seed, rows.rows])
        if key not in backend.source_heads:
            with self._stage(EMCalibrationConfig, self.fit_settings, rows, backend) as (scorer, examples, args, lora):
                SpanEstimator(scorer, Path(args.output_dir), lora=lora).fit(examples, args, HELD_OUT_SHARE)
            backend.source_heads[key] = cast(Model, scorer.model)
        return backend.source_heads[key]

    def _adapt(self, rows: Table, backend: CachingBackend) -> None:
        source = None
        if isinstance(self.model_, CalibrationHead) and self.model_.config.kind == "linear":
            source = HeadScorer(self.model_, self.backend_)
        else:  # Only `_score` finds the layer or the LoRA that it reads.
            confidence = self._score(rows, backend).tolist()
            rows = rows.with_rows({**row, "confidence": value} for row, value in zip(rows, confidence, strict=True))
        with self._stage(RankPushConfig, self.adapt_settings, rows, backend) as (scorer, examples, args, lora):
            args.save_strategy = "no"
            if self.trainer_class is not RankPushTrainer:  # A copy of the source would ignore an ablation's targets.
                args.conservative = False
            if args.atc_threshold is None:
                args.atc_threshold = head_of(self.model_).config.atc_threshold
            trainer = self.trainer_class(scorer, args, train_dataset=examples, source=source, peft_config=lora)
            silence_logs(trainer)
            trainer.train()
        self.model_, self.backend_ = cast(Model, scorer.model), backend

    def _score(self, rows: Table, backend: CachingBackend) -> np.ndarray:
        """A head reads its own backbone, whichever model gave the answers."""
        if isinstance(self.model_, CalibrationHead):
            return self.model_.predict(examples_for(self.model_, rows, self.backend_).features)
        # These are confidences and not passes, so they depend on the head's code too.
        about = self.model_.digest(), fingerprint(CalibrationHead).digest, installation()
        return np.array(self.backend_.per_row(rows, self.model_.score, *about))

    @contextmanager
    def _stage(
        self, config: type[Config], settings: Mapping[str, Any] | None, rows: Table, backend: CachingBackend
    ) -> Iterator[tuple[HeadScorer, Examples, Config, PeftConfig | None]]:
        with tempfile.TemporaryDirectory() as folder:
            args = config(folder, preset=self.preset, seed=self.seed, disable_tqdm=not self.lora, **(settings or {}))
            width = Readings.of(backend.read(rows[:1])).states.shape[-1]
            head = CalibrationHead(HeadConfig.for_backbone(str(args.head_type), backend.depth, lambda _: width))
            examples = examples_for(head, rows, backend)
            # The trainer takes the features as they are. Only a LoRA needs the model itself.
            model = sharing_weights(backend.model) if self.lora else HeadScorer(head, backend)
            lora = paper_lora_config() if self.lora else None
            yield with_new_head(model, args, lora, rows=rows), examples, args, lora


def examples_for(head: CalibrationHead, rows: Table, backend: CachingBackend) -> Examples:
    """The rows with `head`'s features, from traces that hold the layers of every kind of head."""
    traces = backend.read(rows)
    lengths = np.array([len(trace.token_probs) for trace in traces])
    return Examples(rows, head.features_of_traces(rows, traces, backend.layers).numpy(), lengths)
