"""Determines the task from a call's options, or from scored rows."""

import logging
from collections.abc import Mapping
from typing import Any

from rapcal_hf.data import Table
from rapcal_hf.data.table import head_task_name
from rapcal_hf.evaluation.spans import scored_spans
from rapcal_hf.tasks.registry import task_classes, task_settings
from rapcal_hf.tasks.task import DEFAULT_TASK, Task

logger = logging.getLogger(__name__)
# The number of rows that `warn_of_another_task` inspects.
_SAMPLE = 64


def with_task(options: Mapping[str, Any] | None, task: str | None, **settings: object) -> dict[str, Any]:
    """Add a workflow's `task`, `choices` and `schema` to a model's options, unless they are None."""
    given = {"task": task, **settings}
    return {**(options or {}), **{name: value for name, value in given.items() if value is not None}}


def settings_in(options: Mapping[str, object]) -> dict[str, object]:
    """The task settings among a model's options, except those that are None."""
    return {name: options[name] for name in task_settings() if options.get(name) is not None}


def with_settings(rows: Table, settings: Mapping[str, object]) -> Table:
    """The rows with these `choices` or this `schema`, where they have none of their own."""
    return rows.with_rows({**row, **{key: row.get(key) or value for key, value in settings.items()}} for row in rows)


def task_name_in(options: Mapping[str, object]) -> str | None:
    """The task that a model's options name, or that their `choices` or `schema` imply."""
    named = options.get("task") or next(map(task_settings().get, settings_in(options)), None)
    return None if named is None else str(named)


def task_in(options: Mapping[str, object]) -> Task:
    """The task of a plain backbone that is opened with these options.

    >>> task_in({"dtype": "float32"}).name
    'short'
    """
    return Task.named(task_name_in(options) or DEFAULT_TASK, **settings_in(options))


def recorded_task(rows: Table) -> Task | None:
    """The task that scored rows name in their `task`, if they name exactly one and it is installed."""
    tasks = task_classes()  # `head_task_name` knows a single-file task only once it is imported.
    recorded = set(map(head_task_name, rows)) - {None}
    return next((task() for task in tasks if recorded == {task.name}), None)


def scoring_task(rows: Table) -> Task:
    """The task that scored these rows of `with_annotations`: the recorded one, or else their best match."""
    # In the results of an earlier release, a column `task` is the user's own, whatever it says.
    if (task := recorded_task(rows)) and task.report.match(rows) != 0:
        return task
    best = max(task_classes(), key=lambda task: task.report.match(rows) or 0)
    return best() if best.report.match(rows) else Task.named(DEFAULT_TASK)


def span_unit(rows: Table) -> str:
    """What to call the spans of these scored rows."""
    with_spans = rows.select(index for index, row in enumerate(rows) if scored_spans(row))
    return scoring_task(with_spans).report.unit if with_spans else "answer"


def warn_of_another_task(rows: Table, task: Task) -> None:
    """Warn a user who may have forgotten `--task`. The task is never changed."""
    sample = rows[:_SAMPLE]
    if task.name != DEFAULT_TASK and any(map(task.looks_like, sample)):
        return
    counts = {other.name: sum(map(other().looks_like, sample)) for other in task_classes() if other.name != task.name}
    likeliest = max(counts, key=counts.__getitem__, default=None)
    if likeliest is not None and 2 * counts[likeliest] > len(sample):
        logger.warning(
            "%s looks like rows for --task %s, and they are processed as `%s`. To change that, give --task %s with a "
            "plain backbone, or a head of that task.",
            *(rows.source, likeliest, task.name, likeliest),
        )
