"""Which task a call means, and whether its rows look like another."""

import logging
from collections.abc import Mapping
from typing import Any

from rapcal_hf.data import Table
from rapcal_hf.tasks.registry import task_classes, task_settings
from rapcal_hf.tasks.task import DEFAULT_TASK, Task

logger = logging.getLogger(__name__)
# So many rows are looked at for the warning.
_SAMPLE = 64


def with_task(options: Mapping[str, Any] | None, task: str | None, **settings: object) -> dict[str, Any]:
    """A model's options, with those of a workflow's `task`, `choices` and `schema` that are given."""
    given = {"task": task, **settings}
    return {**(options or {}), **{name: value for name, value in given.items() if value is not None}}


def settings_in(options: Mapping[str, object]) -> dict[str, object]:
    """Those of a model's options that are for its task, and are set."""
    return {name: options[name] for name in task_settings() if options.get(name) is not None}


def task_name_in(options: Mapping[str, object]) -> str | None:
    """The task that a model's options name, or that their `choices` or `schema` stand for."""
    named = options.get("task") or next(map(task_settings().get, settings_in(options)), None)
    return None if named is None else str(named)


def task_in(options: Mapping[str, object]) -> Task:
    """The task of a plain backbone that is opened with these options.

    >>> task_in({"dtype": "float32"}).name
    'short'
    """
    return Task.named(task_name_in(options) or DEFAULT_TASK, **settings_in(options))


def warn_of_another_task(rows: Table, task: Task) -> None:
    """Nothing is guessed from the rows, but a user who forgot `--task` should hear of it."""
    sample = rows[:_SAMPLE]
    if task.name != DEFAULT_TASK and any(map(task.looks_like, sample)):
        return
    counts = {other.name: sum(map(other().looks_like, sample)) for other in task_classes() if other.name != task.name}
    likeliest = max(counts, key=counts.__getitem__, default=None)
    if likeliest is not None and 2 * counts[likeliest] > len(sample):
        logger.warning(
            "%s looks like rows for --task %s, and they are taken as `%s`. To change that, give --task %s with a "
            "plain backbone, or a head of that task.",
            *(rows.source, likeliest, task.name, likeliest),
        )
