"""Opening any `model` argument as a head with its backend."""

import copy
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from accelerate import PartialState

from rapcal_hf.backends.backend import Backend
from rapcal_hf.backends.registry import backend_named
from rapcal_hf.core.prompt_config import PROMPT_FIELDS
from rapcal_hf.errors import InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.task_of import config_of
from rapcal_hf.modeling.adapters import merge_if_exact
from rapcal_hf.modeling.answering import scorer_for_task
from rapcal_hf.modeling.identity import OtherBackboneError
from rapcal_hf.modeling.model import Backbone, CalibratedCausalLM, Name
from rapcal_hf.modeling.sharing import weight_sharing_copy
from rapcal_hf.scoring.factory import head_scorer, untrained_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks.choosing import settings_in, task_name_in
from rapcal_hf.tasks.task import DEFAULT_TASK, Task

logger = logging.getLogger(__name__)
Model: TypeAlias = CalibratedCausalLM | CalibrationHead
# All that the trainers and the workflows take as `model`.
ModelLike: TypeAlias = Name | Model | Backbone | Backend | HeadScorer
# The keywords of `CalibratedCausalLM.from_pretrained`.
ModelOptions: TypeAlias = Mapping[str, Any]


def processes() -> PartialState:
    """This process among those that `accelerate launch` started. Alone, it is the main one."""
    return PartialState(cpu=not torch.accelerator.is_available())


def open_model(model: ModelLike, options: ModelOptions | None = None, *, merge: bool = False) -> HeadScorer:
    """A model's head with its backend, for the task in `options`. A `Backend` gets an untrained head.

    A name is loaded with `from_pretrained`'s `options`, on a GPU if there is one. `merge` is for a caller that only
    answers and scores: a LoRA that is loaded here is merged, and a given model keeps its own task and settings.
    """
    options = dict(options or {})
    task, settings = task_name_in(options), settings_in(options)
    if isinstance(model, str | os.PathLike):
        model = _load(model, options, merge)
    elif isinstance(model, Backend):
        model = untrained_scorer(model, task or DEFAULT_TASK)
    elif not isinstance(model, Model | HeadScorer):
        prompt = options.get("prompt") or Task.named(task or DEFAULT_TASK).prompt
        prompt = replace(prompt, **{name: options[name] for name in PROMPT_FIELDS if name in options})
        model = CalibratedCausalLM(model, options.get("tokenizer"), prompt, task=task or DEFAULT_TASK)
    scorer = scorer_of(model)
    if merge:
        scorer = scorer_for_task(scorer, task)
    elif isinstance(model, CalibratedCausalLM) and not model.head.is_trained and task not in (None, scorer.task.name):
        model.new_head(task=task, prompt=Task.named(str(task)).prompt)
        scorer = scorer_of(model)
    if merge and settings:
        head = copy.copy(scorer.head)
        head.config = copy.copy(head.config)
        scorer = head_scorer(head, scorer.backend, scorer.model)
    scorer.head.config.require_task(task)
    scorer.head.set_task_settings(**settings)
    return scorer


def open_for_training(model: ModelLike, options: ModelOptions) -> HeadScorer:
    """As `open_model`. A head whose backbone has changed leaves its task and prompt to an untrained one on that."""
    try:
        return open_model(model, options)
    except OtherBackboneError as error:
        if (path := error.path) is None or (config := config_of(model, options)) is None:
            raise
    logger.warning("The head %s does not fit %s, so only its task and prompt are kept.", model, path)
    given = {k: v for k, v in options.items() if v is not None and k not in ("backbone", "revision", "subfolder")}
    return open_model(path, {"task": config.task, "prompt": config.prompt, **config.task_settings, **given})


def open_head(model: ModelLike, options: ModelOptions | None = None, *, merge: bool = True) -> HeadScorer:
    """As `open_model`, for a head that has been trained."""
    scorer = open_model(model, options, merge=merge)
    if not scorer.head.is_trained:
        name = model if isinstance(model, str | os.PathLike) else "This model"
        raise InputError(
            f"{name} is a plain backbone, with no calibration head. Give the folder that `rapcal fit` or "
            "`rapcal adapt` wrote."
        )
    return scorer


def head_of(model: Model) -> CalibrationHead:
    return model if isinstance(model, CalibrationHead) else model.head


def scorer_of(model: Model | HeadScorer) -> HeadScorer:
    """The model's head with its backend. A head without a backbone gets the backend in its config."""
    if isinstance(model, CalibrationHead):
        return head_scorer(model, backend_named(model.config.reads))
    scorer = model if isinstance(model, HeadScorer) else model.scorer
    if isinstance(scorer.model, CalibratedCausalLM):
        scorer.model.update_fingerprint()  # Its LoRA may have been changed by hand.
    return scorer


def snapshot(scorer: HeadScorer) -> HeadScorer:
    """A copy that is not affected by later training of `scorer`."""
    if isinstance(scorer.model, CalibratedCausalLM):
        return sharing_weights(scorer.model).scorer
    return head_scorer(copy.deepcopy(scorer.head), scorer.backend)


def sharing_weights(model: CalibratedCausalLM) -> CalibratedCausalLM:
    """A copy with heads and adapters of its own. The backbone's weights are frozen, so they need no second copy."""
    trained = [*model.heads.parameters(), *(weight for weight in model.backbone.parameters() if weight.requires_grad)]
    # A backend is made when it is needed, and one that has run holds gigabytes of cached keys.
    return weight_sharing_copy(model, trained, {id(model._backends): {}})


def _load(name: str | os.PathLike[str], options: dict[str, Any], merge: bool) -> Model:
    folder = storage.find_head(name, **storage.hub_options_in(options))
    if folder is not None and storage.read_config(folder).backbone is None:
        head = CalibrationHead.from_pretrained(folder)
        head.name_or_path = str(name)
        return head
    if options.get("device_map") is None and (device := processes().device).type != "cpu":
        options["device_map"] = {"": device}
    loaded = CalibratedCausalLM.from_pretrained(name, **options)
    # A backbone that the caller loaded must not be changed.
    if merge and not isinstance(options.get("backbone"), torch.nn.Module):
        merge_if_exact(loaded.backbone)
    return loaded
