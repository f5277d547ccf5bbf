"""Opening whatever a workflow is given as its teachers."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import torch

from rapcal_hf.backends.backend import Backend
from rapcal_hf.backends.endpoints import is_url
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import ReadOptions
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.heads.storage import is_builtin
from rapcal_hf.modeling.opening import ModelLike, ModelOptions, open_model, processes, snapshot
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.teachers import ApiTeacher, ColumnTeacher, FunctionTeacher, NLITeacher, TeacherConfig
from rapcal_hf.teachers.answering import ModelTeacher, SamplesTeacher
from rapcal_hf.teachers.ensemble import Ensemble
from rapcal_hf.teachers.function import ScorerTeacher, TeacherFunction
from rapcal_hf.teachers.head import HeadTeacher
from rapcal_hf.teachers.replies import renamed_gold
from rapcal_hf.teachers.teacher import Teacher
from rapcal_hf.training.supervision import shared_options

TeacherLike: TypeAlias = ModelLike | Scorer | TeacherFunction
_SPECS = "samples, samples:N, a model id or a head, a URL, nli, nli:ID, column:NAME, or package.module:function"
_FUNCTION = re.compile(r"[\w.]+:[\w.]+")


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
