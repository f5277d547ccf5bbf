"""Opening whatever a workflow is given as its model."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from accelerate import PartialState

from rapcal_hf.heads import storage
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.adapters import merge_if_exact
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.training.examples import Model


def processes() -> PartialState:
    """This process among those that `accelerate launch` started; alone, it is the main one."""
    return PartialState(cpu=not torch.accelerator.is_available())


def open_model(model: Any, options: Mapping[str, Any] | None = None, *, merge: bool = False) -> Model:
    """Load a name with `from_pretrained`'s `options`, on a GPU if there is one. A loaded model stays as it is.

    `merge` is for a caller that only answers and scores, and does not hand the model on: its LoRA then costs nothing.
    """
    if isinstance(model, CalibratedCausalLM | CalibrationHead):
        return model
    if not isinstance(model, str | os.PathLike):
        return CalibratedCausalLM(model)
    options = dict(options or {})
    hub_options = {key: options[key] for key in storage.HUB_OPTIONS if options.get(key) is not None}
    folder = storage.find_head(model, **hub_options)
    if folder is not None and storage.read_config(folder).backbone is None:
        return CalibrationHead.from_pretrained(folder)
    if options.get("device_map") is None and (device := processes().device).type != "cpu":
        options["device_map"] = {"": device}
    loaded = CalibratedCausalLM.from_pretrained(model, **options)
    # A backbone that came loaded is the caller's.
    if merge and not isinstance(options.get("backbone"), torch.nn.Module):
        merge_if_exact(loaded.backbone)
    return loaded
