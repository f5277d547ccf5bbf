"""The `spans` that rows bring to a task that finds its own."""

from rapcal_hf.data import Row
from rapcal_hf.data.labels import spans_of
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.task import Task


def refuse_stray_labels(row: Row, task: Task) -> None:
    """Raise `InputError` if a given span has a label and is none of the task's, since that label would be lost."""
    labelled = [span for span in spans_of(row) or () if span.get("correct") is not None]
    own = task.spans(row, row["prediction"]) if labelled else []
    names, unnamed = {span.name for span in own}, {(span.start, span.end, None) for span in own}
    for span in labelled:
        if span.get("name") not in names and (span["start"], span["end"], span.get("name")) not in unnamed:
            nearest = min(own, key=lambda ours: abs(ours.start - span["start"]))
            raise InputError(
                f"`spans` labels characters {span['start']} to {span['end']}, which are no span of the task "
                f"`{task.name}`. The nearest is {nearest.name!r}, from {nearest.start} to {nearest.end}. Label the "
                "spans that `rapcal score` gives, or rename the column."
            )
