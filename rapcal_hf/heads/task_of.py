"""The task of a run, found before its model loads, so that bad rows and settings are rejected early."""

import os
from collections.abc import Mapping

from rapcal_hf.data import Table
from rapcal_hf.heads import storage
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import settings_in, task_in, task_name_in, warn_of_another_task


def task_of(model: object, options: Mapping[str, object]) -> Task:
    """The task that `model`, by name or loaded, will have once it is opened with `options`."""
    config, name = config_of(model, options), task_name_in(options)
    if config is None or (not config.training and name not in (None, config.task)):
        return task_in(options)
    config.require_task(name)
    return Task.named(config.task, **{**config.task_settings, **settings_in(options)})


def checked_task(model: object, options: Mapping[str, object], rows: Table) -> Task:
    """`task_of`, which checks the rows, warns if they look like another task's, and sets their `input_columns`."""
    task = task_of(model, options)
    rows.input_columns = tuple(task.input_columns)
    warn_of_another_task(rows, task)
    task.check(rows)
    return task


def config_of(model: object, options: Mapping[str, object]) -> HeadConfig | None:
    """The config of a head, by name or loaded. None for a plain backbone that is not loaded."""
    if isinstance(model, str | os.PathLike):
        folder = storage.find_head(model, **storage.hub_options_in(options))
        return None if folder is None else storage.read_config(folder)
    # By its attributes, since the classes that hold a head need torch.
    config = getattr(getattr(model, "head", model), "config", None)
    return config if isinstance(config, HeadConfig) else None
