"""Where pseudo-labels come from: opening a source, and asking it about the target's replies."""

from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.endpoints import is_url
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys_v1 import scorer_key
from rapcal_hf.core.scorer import ScoreFunction, Scorer
from rapcal_hf.core.span import Span
from rapcal_hf.core.store import WORK_FOLDER, Store, shared_key
from rapcal_hf.data import Row, Table
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.splits import SEEN
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibrationHead, with_span_confidences
from rapcal_hf.heads.transfer import SourceSummary, summary_of
from rapcal_hf.modeling.opening import Model, ModelLike, ModelOptions, open_head, open_model, processes, snapshot
from rapcal_hf.scoring.function import FunctionScorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.scoring.served import ServedScorer
from rapcal_hf.tasks import Task
from rapcal_hf.training.examples import Examples, featurise
from rapcal_hf.training.fallback import DEFAULT_TRUST

if TYPE_CHECKING:
    from rapcal_hf.teachers.ensemble import Ensemble

SourceLike: TypeAlias = ModelLike | Scorer | ScoreFunction
# Options that name the target's repo or set its prompt mean nothing for another model.
_HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "trust_remote_code")
_SHARED_OPTIONS = ("dtype", "device_map", "max_cache_mb", *_HUB_OPTIONS)


@dataclass
class Supervision:
    """An opened source, and teachers that have been prepared."""

    source: Scorer | None = None
    teachers: "Ensemble | None" = None

    def __bool__(self) -> bool:
        return self.source is not None or self.teachers is not None


def open_source(source: Any, options: ModelOptions, target: ModelLike | None, target_options: ModelOptions) -> Scorer:
    """Open a `SourceLike`. If it has the head of `target`, it is copied, since that is about to get a new head."""
    if is_url(source):
        if unusable := sorted(options.keys() - {"api_key_env"}):
            raise InputError(f"A server loads its own head, so the source's {unusable[0]} cannot be set here.")
        return ServedScorer(source, **options)
    if "api_key_env" in options:
        raise InputError(
            "--api-key-env (in Python, api_key_env) is for a source that starts with http:// or https://."
        )
    if isinstance(source, Scorer) and not isinstance(source, HeadScorer):
        return source
    if callable(source) and not isinstance(source, torch.nn.Module):
        return FunctionScorer(source)
    if isinstance(source, Model | HeadScorer) and getattr(source, "head", source) is getattr(target, "head", target):
        source = snapshot(open_model(source))
    return open_head(source, {**shared_options(target_options), **options})


def shared_options(options: ModelOptions) -> ModelOptions:
    """The target's options that also apply to a source or a teacher."""
    return {key: value for key, value in options.items() if key in _SHARED_OPTIONS}


def source_summary(
    source: Scorer | None, rows: Table, target: CalibrationHead, threshold: float | None
) -> SourceSummary | None:
    """The summary of a source that is a head, and so has its own domain's bias. None for a function or a judge."""
    if isinstance(source, HeadScorer):
        return summary_of(source.head)
    if isinstance(source, ServedScorer):
        return source.summary()
    if source is None and (threshold is not None or any(row.get("scored_by") for row in rows)):
        # Only its scores are here. It is taken for the usual head of this kind, from another domain.
        return {"trust": DEFAULT_TRUST if target.config.poolings else None, "traffic": []}
    return None


def scored_by(source: Scorer, replies: Table, folder: Path) -> list[Row]:
    """The replies as a source scores them. All processes get the same, so that they train on the same targets."""
    key = shared_key(Key("scores", source.digest(), scorer_key(source)), processes())
    return list(Store(folder / WORK_FOLDER, key, processes()).map(replies, source.score_rows, "Scoring"))


def with_source_confidences(
    read: Examples, target: HeadScorer, source: Scorer, folder: Path, decoding: Decoding
) -> tuple[Examples, dict[str, float] | None]:
    """The target's replies with the source's confidences and, from a head, their distance from its training rows."""
    task, with_opinion = target.task, partial(_with_opinion, target.task)
    if not (isinstance(source, HeadScorer) and source.task.head_type == task.head_type):
        # Otherwise a source that scores whole replies would hand back the spans' earlier confidences as its own.
        replies = read.table.with_rows(with_span_confidences(row, task, repeat(None)) for row in read.table)
        return read.with_rows(map(with_opinion, read.table, scored_by(source, replies, folder))), None
    theirs = read
    if source.reader_digest() != target.reader_digest():
        theirs = featurise(source, read.table, folder / WORK_FOLDER, decoding, "Scoring")
    if source.head.has_only_readers:  # The 0 that it gives a row without context is not a judgement.
        judged = theirs.valid_positions(source.head)
        read, theirs = read.select(judged), theirs.select(judged)
    scored = map(with_opinion, read.table, source.head.stamped(theirs.scored(source.head)))
    return read.with_rows(scored), source.head.distance_from_training(theirs.features)


def span_confidences(table: Table, task: Task) -> np.ndarray:
    """The confidence of each span. If only the whole reply has one, it is split equally among its spans."""
    found = []
    for row in table:
        spans = task.spans_in(row)
        found += [row["confidence"] ** (1 / len(spans)) if s.confidence is None else s.confidence for s in spans]
    return np.array(found)


def source_confidence(table: Table, task: Task) -> np.ndarray:
    """The source's confidence in each span, if there is a ranking to learn."""
    table.require("confidence", hint="Give --source (in Python, source=), or score the rows with a source head first.")
    found = span_confidences(table, task)
    if found.min() == found.max():
        raise InputError(
            f"{table.source}: all {len(found)} source confidences are equal ({found[0]:g}), so there is no "
            "ranking to learn. Score the rows with a source that tells them apart."
        )
    return found


def require_scored_predictions(table: Table) -> None:
    """Check, before any model loads, rows whose own `confidence` is the source."""
    source_confidence(table, Task())
    if not all(row.get("token_probs") is not None or row.get("raw_confidence") is not None for row in table):
        table.require("prediction", hint="A confidence belongs to its answer. Run `rapcal answer` first.")


def _with_opinion(task: Task, reply: Row, opinion: Row) -> Row:
    """A reply with the confidence that a source gave it, and each of its spans that the source scored too."""
    theirs = {_place(span): span.confidence for span in task.spans_in(opinion)}
    row = with_confidence(reply, opinion["confidence"], seen=has_flag(opinion, SEEN))
    return with_span_confidences(row, task, [theirs.get(_place(span)) for span in task.spans_in(reply)])


def _place(span: Span) -> tuple[int, int, str | None]:
    """Spans without characters may share their offsets, and differ by name."""
    return span.start, span.end, span.name if span.start == span.end else None
