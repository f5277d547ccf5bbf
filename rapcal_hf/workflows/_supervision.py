"""Opening whatever a workflow is given as its source and its teachers."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch

from rapcal_hf.backends.backend import Backend
from rapcal_hf.backends.endpoints import is_url
from rapcal_hf.core.scorer import ScoreFunction, Scorer
from rapcal_hf.data import ReadOptions
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.heads.storage import is_builtin
from rapcal_hf.modeling.opening import ModelLike, ModelOptions, open_head, open_model, processes, snapshot
from rapcal_hf.scoring.function import FunctionScorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.scoring.served import ServedScorer
from rapcal_hf.teachers import ApiTeacher, ColumnTeacher, FunctionTeacher, NLITeacher, TeacherConfig
from rapcal_hf.teachers.answering import ModelTeacher, SamplesTeacher
from rapcal_hf.teachers.ensemble import Ensemble
from rapcal_hf.teachers.function import ScorerTeacher, TeacherFunction
from rapcal_hf.teachers.head import HeadTeacher
from rapcal_hf.teachers.replies import renamed_gold
from rapcal_hf.teachers.teacher import Teacher

SourceLike: TypeAlias = ModelLike | Scorer | ScoreFunction
TeacherLike: TypeAlias = ModelLike | Scorer | TeacherFunction
_SPECS = "samples, samples:N, a model id or a head, a URL, nli, nli:ID, column:NAME, or package.module:function"
# Options that name the target's repo or set its prompt mean nothing for another model.
_SHARED_OPTIONS = ("dtype", "device_map", "token", "cache_dir", "local_files_only", "trust_remote_code")
_FUNCTION = re.compile(r"[\w.]+:[\w.]+")


def open_source(source: Any, options: ModelOptions, target: ModelLike | None, target_options: ModelOptions) -> Scorer:
    """Open a `SourceLike`. If it is `target` itself, it is copied, since that is about to get a new head."""
    if is_url(source):
        if unusable := sorted(options.keys() - {"api_key_env"}):
            raise InputError(f"A server loads its own head, so the source's {unusable[0]} cannot be set here.")
        return ServedScorer(source, **options)
    if "api_key_env" in options:
        raise InputError("--api-key-env is for a --source that starts with http:// or https://.")
    if isinstance(source, Scorer) and not isinstance(source, HeadScorer):
        return source
    if callable(source) and not isinstance(source, torch.nn.Module):
        return FunctionScorer(source)
    if source is target and not isinstance(source, str | os.PathLike):
        source = snapshot(open_model(source))
    return open_head(source, {**shared_options(target_options), **options})


def shared_options(options: ModelOptions) -> ModelOptions:
    """The target's options that also apply to a source or a teacher."""
    return {key: value for key, value in options.items() if key in _SHARED_OPTIONS}


def open_ensemble(
    teachers: TeacherLike | Sequence[TeacherLike] | None,
    config: TeacherConfig | None,
    model_options: ModelOptions,
    options: ReadOptions | None = None,
) -> Ensemble | None:
    """The teachers' ensemble, or None without any. `model_options` are the student's, and `options` the data's."""
    given = as_list(teachers)
    config = config or TeacherConfig()
    names = [config.models] if isinstance(config.models, str) else list(config.models)
    if (servers := sum(map(is_url, given))) != len(names):
        raise InputError(
            f"Each --teacher that is a URL needs one --teacher-model, the model's name on that server: found "
            f"{servers} of the first and {len(names)} of the second. A `rapcal serve` that is to score the answers "
            "is given as --source."
        )
    models = iter(names)
    opened = [_open(teacher, config, models, model_options) for teacher in given]
    return Ensemble(opened, config, processes(), renamed_gold(options)) if opened else None


def as_list(teachers: TeacherLike | Sequence[TeacherLike] | None) -> list[TeacherLike]:
    return [] if teachers is None else list(teachers) if isinstance(teachers, list | tuple) else [teachers]


def _open(teacher: TeacherLike, config: TeacherConfig, models: Iterator[str], options: ModelOptions) -> Teacher:
    if isinstance(teacher, Teacher):
        return teacher
    if isinstance(teacher, str):
        return ApiTeacher(teacher, next(models), config) if is_url(teacher) else _named(teacher, config, options)
    if isinstance(teacher, os.PathLike | torch.nn.Module | Backend | HeadScorer):
        return _model(teacher, options)
    if isinstance(teacher, Scorer):
        return ScorerTeacher(teacher)
    if callable(teacher):
        return FunctionTeacher(teacher, config.timeout)
    raise InputError(f"Expected a teacher to be a function, a model or one of: {_SPECS}. Found {teacher!r:.60}.")


def _named(spec: str, config: TeacherConfig, options: ModelOptions) -> Teacher:
    match spec.partition(":"):
        case "samples", "", _:
            return SamplesTeacher()
        case "samples", _, count if count.isdecimal():
            return SamplesTeacher(int(count))
        case "nli", "", _:
            return HeadTeacher(spec)
        case "nli", _, model if model:
            return NLITeacher(model)
        case "column", _, name if name:
            return ColumnTeacher(name)
        case (("samples" | "nli" | "column" | ""), _, _):
            raise InputError(f"Expected --teacher to be one of: {_SPECS}. Found {spec!r}.")
        case "builtin", ":", _:
            return _model(spec, options)
    if _FUNCTION.fullmatch(spec) and not (is_builtin(spec) or Path(spec).exists()):
        return FunctionTeacher.imported(spec, config.timeout)
    try:
        return _model(spec, options)
    except RapcalError as error:
        if Path(spec).exists():
            raise
        raise InputError(f"{error} A teacher is one of: {_SPECS}.") from error


def _model(model: ModelLike, options: ModelOptions) -> Teacher:
    scorer = open_model(model, shared_options(options), merge=True)
    backbone = (scorer.head.config.backbone or {}).get("name") or scorer.backend.name
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else backbone
    if scorer.head.has_only_readers and scorer.head.is_trained:
        return HeadTeacher(name, snapshot(scorer).head)  # The student may be this very head.
    return ModelTeacher(scorer, name)
