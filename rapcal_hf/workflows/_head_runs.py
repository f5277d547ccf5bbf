"""What the workflows that make a head share: their rows, their settings, the new head and its held-out figures."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from peft import PeftConfig

from rapcal_hf.backends.columns import ColumnBackend
from rapcal_hf.data import Data, ReadOptions, Row, Table, read_table
from rapcal_hf.data.output import Origin
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.records import held_out_figures
from rapcal_hf.readers.columns import column_to_read
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import task_in, with_task
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.training import labels
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.examples import WORK_FOLDER, Examples, featurise
from rapcal_hf.training.presets import paper_lora_config
from rapcal_hf.training.start import ModelLike, with_new_head
from rapcal_hf.workflows._models import ModelOptions, open_model, processes

Config = TypeVar("Config", bound=CalibrationConfig)


def read_all(data: Data | Sequence[Data], options: ReadOptions | None) -> Table:
    """The rows to learn from, of one table or a list of them. `options`, its limit too, holds for each."""
    is_list_of_tables = isinstance(data, list | tuple) and len(data) > 0 and not isinstance(data[0], Mapping)
    parts = cast(Sequence[Data], data if is_list_of_tables else [data])
    return labels.with_answers(Table.concat(read_table(part, options) for part in parts))


def origin_of(command: str, table: Table, task: Task, grader: GraderSpec = "default") -> Origin:
    """What the rows in a new head's folder are made from."""
    return Origin(command, table, lambda: [table], partial(with_labels, task=task, grader=grader))


def config_of(args: Config | None, kind: type[Config], settings: Mapping[str, Any]) -> Config:
    """The trainer's config, from `args` or from keyword `settings`. It is the caller's to change."""
    if args is not None and settings:
        raise InputError(f"Give `args` or keyword settings ({', '.join(settings)}), not both.")
    return kind(**settings) if args is None else copy.copy(args)


def resolve_lora(peft_config: PeftConfig | bool | None, args: CalibrationConfig) -> PeftConfig | None:
    """None leaves it to the preset; True is the paper's LoRA, and False is none."""
    wanted = args.preset == "paper" if peft_config is None else peft_config
    return paper_lora_config() if wanted is True else wanted or None


def new_scorer(
    model: ModelLike | None, table: Table, args: CalibrationConfig, lora: PeftConfig | None, options: ModelOptions
) -> HeadScorer:
    """Give `model` a new head for the rows. Without a model, the head reads a column of theirs."""
    if model is None:
        if (reads := column_to_read(table, task_in(options))) is None:
            raise InputError(
                f"Give --model: {table.source} has neither `token_probs` nor `raw_confidence` for a head to read."
            )
        model = ColumnBackend(reads)
    return with_new_head(open_model(model, options), args, lora, rows=table)


def examples_for(scorer: HeadScorer, table: Table, args: CalibrationConfig) -> Examples:
    """The rows with the features that the new head of `scorer` is to learn from."""
    examples = featurise(scorer, table, Path(args.output_dir, WORK_FOLDER), args.decoding, "Answering")
    return replace(examples, made_for=scorer)


def options_for_new_head(
    args: CalibrationConfig, model_options: ModelOptions | None, task: str | None, **settings: object
) -> ModelOptions:
    """All that a workflow was told of its model and its task, with `choices` and `schema` as `settings`."""
    return with_task({**cast(dict, args.model_init_kwargs or {}), **(model_options or {})}, task, **settings)


def save_head(scorer: HeadScorer, rows: Table, folder: Path, *, force: bool) -> None:
    """Save a head that has learned from `rows`. What it keeps of them is as private as they are."""
    scorer.head.record.umask |= rows.umask
    if processes().is_main_process:
        scorer.model.save_pretrained(folder, force=force)


def record_held_out(
    head: CalibrationHead, rows: Sequence[Row], n_bins: int = 10, before: Sequence[float] | None = None
) -> None:
    """Keep scored rows that the head was not fitted on, and their figures."""
    name, record = head.fingerprint, head.record
    record.held_out = [with_confidence(row, row["confidence"], name, seen=record.has_seen(row)) for row in rows]
    head.config.training |= held_out_figures(record.held_out, n_bins, before)
