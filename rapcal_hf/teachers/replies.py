"""Hiding labels and scores from teachers, and adding their opinions to a row."""

from collections.abc import Sequence

from rapcal_hf.data import ReadOptions, Row
from rapcal_hf.data.columns import recognised_names
from rapcal_hf.data.labels import LABEL_COLUMNS, without_labels
from rapcal_hf.data.paths import canonical, dotted
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.splits import SEEN
from rapcal_hf.data.table import without_columns
from rapcal_hf.data.values import PARSERS
from rapcal_hf.heads.head import with_span_confidences
from rapcal_hf.tasks import Task

_GOLD = {*LABEL_COLUMNS, *(name for name, column in recognised_names({}).items() if column in LABEL_COLUMNS)}
# Scores are hidden too, so that a teacher's opinion is independent.
_SCORES = {"confidence", "likelihood", "choice_probs", "scored_by", "abstain", "flags"}


def is_gold(column: str) -> bool:
    """Whether this is a name of gold or labels, or of the backup of such a column."""
    return _stem(column) in _GOLD


def renamed_gold(options: ReadOptions | None) -> set[str]:
    """The canonical names of the user's own columns that labels were read from. They stay in the rows."""
    paths = [str(theirs) for ours, theirs in (options.columns if options else {}).items() if ours in LABEL_COLUMNS]
    return {canonical(name) for path in paths for name in (path, dotted(path).partition(".")[0])} - PARSERS.keys()


def as_judged(row: Row, task: Task) -> Row:
    """The row as the user's code gets it: without labels or scores, and with the `text` of each of its `spans`.

    >>> as_judged({"prediction": "Lima", "Correct answer": "Lima", "confidence": 0.9, "city": 7}, Task.named("short"))
    {'prediction': 'Lima', 'city': 7}
    """
    unscored = without_columns(without_labels(row), ["scored_by"])  # The head's `task` goes with it.
    shown = {name: value for name, value in unscored.items() if not is_gold(name) and _stem(name) not in _SCORES}
    spans = [{"start": s.start, "end": s.end, "text": s.text, "name": s.name} for s in task.spans_in(row)]
    return shown | task.spans_column(spans)


def with_support(row: Row, task: Task, support: Sequence[float], confidence: float) -> Row:
    """The row with these confidences of its spans, and that of its whole reply."""
    scored = with_confidence(row, confidence, seen=has_flag(row, SEEN))
    return with_span_confidences(scored, task, support)


def _stem(column: str) -> str:
    return canonical(column).rstrip("_").removesuffix("_original")
