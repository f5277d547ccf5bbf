"""Opening whatever a workflow is given as its model or its source. Each is normalised here, once."""

import copy
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch

from rapcal_hf.backends.backend import Backend
from rapcal_hf.backends.endpoints import is_url
from rapcal_hf.core.scorer import ScoreFunction, Scorer
from rapcal_hf.errors import InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.adapters import merge_if_exact
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.modeling.sharing import weight_sharing_copy
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.function import FunctionScorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.scoring.served import ServedScorer
from rapcal_hf.training.config import processes
from rapcal_hf.training.start import Model, ModelLike, as_scorer, borrowed_scorer

# The keywords of `CalibratedCausalLM.from_pretrained`.
ModelOptions: TypeAlias = Mapping[str, Any]
SourceLike: TypeAlias = ModelLike | Scorer | ScoreFunction
# Options that name the target's repo or set its prompt mean nothing for another model.
_SHARED_OPTIONS = ("dtype", "device_map", "token", "cache_dir", "local_files_only", "trust_remote_code")


def open_model(model: ModelLike, options: ModelOptions | None = None, *, merge: bool = False) -> HeadScorer:
    """Load a name with `from_pretrained`'s `options`, on a GPU if there is one. A loaded model stays as it is.

    `merge` is for a caller that only answers and scores, and does not hand the model on: its LoRA then costs nothing.
    """
    options = dict(options or {})
    if isinstance(model, str | os.PathLike):
        model = _load(model, options, merge)
    elif not isinstance(model, Model | Backend | HeadScorer):
        model = CalibratedCausalLM(model)
    return (borrowed_scorer if merge else as_scorer)(model, options)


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


def open_source(source: Any, options: ModelOptions, target: ModelLike | None, target_options: ModelOptions) -> Scorer:
    """The scorer that a `SourceLike` stands for. It is safe from the new head that `target` is about to get."""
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
    """Those of the target's options that hold for a source or a teacher too."""
    return {key: value for key, value in options.items() if key in _SHARED_OPTIONS}


def snapshot(scorer: HeadScorer) -> HeadScorer:
    """A copy that later training of `scorer` leaves as it is."""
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
        return CalibrationHead.from_pretrained(folder)
    if options.get("device_map") is None and (device := processes().device).type != "cpu":
        options["device_map"] = {"": device}
    loaded = CalibratedCausalLM.from_pretrained(name, **options)
    # A backbone that came loaded is the caller's.
    if merge and not isinstance(options.get("backbone"), torch.nn.Module):
        merge_if_exact(loaded.backbone)
    return loaded
