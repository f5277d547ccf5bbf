"""The target stage: from unlabelled questions and a black-box source to a saved head."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from accelerate.utils import broadcast_object_list
from peft import PeftConfig

from rapcal_hf.backends.endpoints import is_url
from rapcal_hf.data import Data, ReadOptions, Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.adaptation import assess_adaptation, distance_from_training
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.scoring.served import RemoteSource
from rapcal_hf.training.examples import WORK_FOLDER, Examples, Model, featurise, head_of
from rapcal_hf.training.rank_push import (
    RankPushConfig,
    RankPushTrainer,
    require_scored_predictions,
    source_confidence,
    without_labels,
)
from rapcal_hf.workflows import _runs
from rapcal_hf.workflows._models import processes
from rapcal_hf.workflows._score import open_head
from rapcal_hf.workflows._streaming import without_seen_flag

# Options that name the target's repo or set its prompt mean nothing for the source.
_SOURCE_OPTIONS = ("dtype", "device_map", "token", "cache_dir", "local_files_only", "trust_remote_code")


def adapt(
    data: Data | Sequence[Data],
    *,
    model: Any = None,
    out: _runs.Folder | None = None,
    source: Any = None,
    args: RankPushConfig | None = None,
    peft_config: PeftConfig | bool | None = None,
    model_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    options: ReadOptions | None = None,
    force: bool = False,
    **settings: Any,
) -> Model:
    """Train a head for a new domain or model. `correct` and `answers` are dropped as soon as they are read.

    Returns the model with its new head. The closing report is in the head's `config.training["adaptation"]`.

    Args:
        data: The target's rows: `question`, and without a `source` also `prediction` and `confidence`.
        model: The backbone that will be deployed. It answers the rows that have no prediction.
        source: What scores the target model's answers: a head, by name or loaded, or the URL of `rapcal serve`.
        source_options: For loading the source, such as its `backbone`; for a URL, `api_key_env`.

    The other arguments are `fit`'s, with `args` a `RankPushConfig`.
    """
    table = without_labels(_runs.read_all(data, options))
    if source is None:
        require_scored_predictions(table)
    with _runs.head_folder(out, force=force, inputs=[model, source]) as folder:
        args = _runs.config_in(folder, args, RankPushConfig, settings)
        lora = _runs.resolve_lora(peft_config, args)
        scorer = None if source is None else _open_source(source, source_options or {}, model_options or {})
        if scorer is not None:
            _require_readable(table, scorer, is_answered=model is not None)
            if args.atc_threshold is None:
                args.atc_threshold = _described(scorer).atc_threshold
        if scorer is not None and scorer is model:
            scorer = copy.deepcopy(scorer)  # The model is about to get a new head.
        loaded = _runs.model_with_new_head(model, table, args, lora, model_options)
        examples = featurise(loaded, table, folder / WORK_FOLDER, args.inference_batch_size, "Answering")
        distance = None
        if scorer is not None:
            examples, distance = _scored(examples, loaded, scorer, folder, args.inference_batch_size)
            del scorer  # Its backbone may be large, and training needs the memory.
        _runs.save_trained(train_target(loaded, examples, args, lora, distance))
    return loaded


def train_target(
    model: Model,
    examples: Examples,
    args: RankPushConfig,
    lora: PeftConfig | None = None,
    distance: Mapping[str, float] | None = None,
) -> RankPushTrainer:
    """Train on scored rows, and record what can be said of the result without labels."""
    trainer = RankPushTrainer(model, args, train_dataset=examples, peft_config=lora)
    _runs.train_resumably(trainer)
    report = assess_adaptation(source_confidence(examples.table), trainer.training_confidence(), distance)
    trainer.head.config.training["adaptation"] = report
    return trainer


def _open_source(source: Any, options: Mapping[str, Any], model_options: Mapping[str, Any]) -> Model | RemoteSource:
    if is_url(source):
        if unusable := sorted(options.keys() - {"api_key_env"}):
            raise InputError(f"A server loads its own head, so the source's {unusable[0]} cannot be set here.")
        return RemoteSource(source, **options)
    if "api_key_env" in options:
        raise InputError("--api-key-env is for a --source that starts with http:// or https://.")
    shared = {key: value for key, value in model_options.items() if key in _SOURCE_OPTIONS}
    return open_head(source, {**shared, **options})


def _described(source: Model | RemoteSource) -> HeadConfig | RemoteSource:
    """All that a source tells besides confidences: what it `reads`, and its `atc_threshold`."""
    return source if isinstance(source, RemoteSource) else head_of(source).config


def _require_readable(table: Table, source: Model | RemoteSource, is_answered: bool) -> None:
    """Refuse, before the target model has answered anything, rows that the source could not score."""
    reads = _described(source).reads
    if reads != "backbone":
        table.require(reads, hint=f"The source has no backbone and reads `{reads}`.")
    elif not is_answered:
        table.require("question")
        table.require("prediction", hint="The source scores the target model's answers. Give --model, or add them.")


def _scored(
    examples: Examples, target: Model, source: Model | RemoteSource, folder: Path, batch_size: int
) -> tuple[Examples, dict[str, float] | None]:
    """The examples with the source's confidence in each answer, and their distance from its training rows."""
    distance = None
    if isinstance(source, RemoteSource):
        # One process asks: batches differ in rounding, and all must train on the same targets.
        (scores,) = broadcast_object_list([source.score(examples.table) if processes().is_main_process else None])
    else:
        head = head_of(source)
        features: np.ndarray = examples.features
        if source.reader_digest() != target.reader_digest():
            features = featurise(source, examples.table, folder / WORK_FOLDER, batch_size, "Scoring").features
        scores = list(zip(head.predict(features).tolist(), map(head.record.has_seen, examples.table), strict=True))
        distance = distance_from_training(head, features)
    rows = [without_seen_flag(row) for row in examples.table]
    for row, (confidence, is_seen) in zip(rows, scores, strict=True):
        row["confidence"] = confidence
        row["flags"] += ["seen_in_training"] * is_seen
    return examples.with_rows(rows), distance
