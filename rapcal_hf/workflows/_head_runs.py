"""What the workflows that make a head share: their rows, their settings, the new head and its estimator."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from peft import PeftConfig

from rapcal_hf.backends.columns import ColumnBackend
from rapcal_hf.data import Data, ReadOptions, Row, Table, read_table
from rapcal_hf.data.output import Origin
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec
from rapcal_hf.modeling.opening import ModelLike, ModelOptions, open_for_training
from rapcal_hf.readers.columns import column_to_read
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import task_in
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.training import labels
from rapcal_hf.training.config import CalibrationConfig, paper_lora_config
from rapcal_hf.training.estimator import Estimator
from rapcal_hf.training.option_estimator import OptionEstimator
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.training.run import TrainingRun
from rapcal_hf.training.span_estimator import SpanEstimator
from rapcal_hf.training.start import with_new_head

Config = TypeVar("Config", bound=CalibrationConfig)
# By a task's `head_type`.
ESTIMATORS: dict[str, type[Estimator[Any]]] = {"span": SpanEstimator, "option": OptionEstimator}


def read_given(data: Data | Sequence[Data], options: ReadOptions | None) -> Table:
    """The rows of one table or a list of them. `options`, its limit too, holds for each."""
    is_list_of_tables = isinstance(data, list | tuple) and len(data) > 0 and not isinstance(data[0], Mapping)
    first, *others = cast(Sequence[Data], data if is_list_of_tables else [data])
    options = options or ReadOptions()
    named = (read_table(part, replace(options, name=f"data[{index}]")) for index, part in enumerate(others, 1))
    return Table.concat([read_table(first, options), *named])


def read_all(data: Data | Sequence[Data], options: ReadOptions | None) -> Table:
    """Those of the given rows that a head can learn from."""
    return labels.with_answers(read_given(data, options))


def origin_of(command: str, table: Table, task: Task, grader: GraderSpec = "default") -> Origin:
    """The provenance of the rows that are saved in a new head's folder."""
    return Origin(command, table, lambda: [table], partial(with_labels, task=task, grader=grader))


def grader_used(rows: Iterable[Row], task: Task, grader: GraderSpec) -> str | None:
    """The name of the grader for a head to record, if any of its labels came from one."""
    was_used = any(row.get("correct") is None and row.get("answers") for row in rows)
    return task.grader_for(grader).name if was_used else None


def training_setup(
    kind: type[Config],
    args: Config | None,
    settings: Mapping[str, Any],
    peft_config: PeftConfig | bool | None,
    model_options: ModelOptions,
) -> tuple[Config, PeftConfig | None, ModelOptions]:
    """A copy of the trainer's config, the LoRA to train, and all options for the model.

    A `peft_config` of None leaves it to the preset; True is the paper's LoRA, and False is none.
    """
    if args is not None and settings:
        raise InputError(f"Give `args` or keyword settings ({', '.join(settings)}), not both.")
    args = kind(**settings) if args is None else copy.copy(args)
    wanted = args.preset == "paper" if peft_config is None else peft_config
    lora = paper_lora_config() if wanted is True else wanted or None
    return args, lora, {**cast(dict, args.model_init_kwargs or {}), **model_options}


def new_scorer(
    model: ModelLike | None,
    table: Table,
    args: CalibrationConfig,
    lora: PeftConfig | None,
    options: ModelOptions,
    run: TrainingRun | None = None,
) -> HeadScorer:
    """Give `model` a new head for the rows. Without a model, the head reads a column of theirs."""
    if model is None:
        if (reads := column_to_read(table, task_in(options))) is None:
            raise InputError(
                f"Give --model: {table.source} has neither `token_probs` nor `raw_confidence` for a head to read."
            )
        model = ColumnBackend(reads)
    readers = None
    if run is not None and (stored := run.resumed_config(Path(str(args.output_dir)))) is not None:
        readers = stored.readers
        if isinstance(args, RankPushConfig):  # A run keeps the pseudo-labels that it began with.
            args.conservative = bool(stored.training["settings"].get("conservative"))
    return with_new_head(open_for_training(model, options), args, lora, rows=table, readers=readers)
