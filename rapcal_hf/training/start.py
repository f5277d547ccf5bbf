"""From whatever was given as the model to one with a new, untrained head."""

import os
from dataclasses import replace
from typing import Any

from peft import PeftConfig
from transformers import set_seed

from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.records import TrainingRecord
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.examples import Model


def start_head(model: Any, args: CalibrationConfig, peft_config: PeftConfig | None, tokenizer: Any = None) -> Model:
    """Give `model` a new head, and a new LoRA if there is a `peft_config`. A loaded model changes in place."""
    if isinstance(model, str | os.PathLike):
        options: Any = args.model_init_kwargs or {}
        model = CalibratedCausalLM.from_pretrained(model, tokenizer=tokenizer, **options)
    elif not isinstance(model, CalibratedCausalLM | CalibrationHead):
        model = CalibratedCausalLM(model, tokenizer)
    set_seed(args.seed)
    if isinstance(model, CalibrationHead):
        return _restart(model, args, peft_config)
    assert args.head_type is not None
    model.new_head(args.head_type, peft_config=peft_config, **args.head_settings())
    if peft_config is not None:
        model.backbone.set_requires_grad(model.adapter_name, True)
    if getattr(model, "hf_device_map", None) is None:
        model.to(args.device)
    # The trial runs now, because a sharded backbone cannot be called on its own later.
    _ = model.engine.packs
    return model


def _restart(head: CalibrationHead, args: CalibrationConfig, peft_config: PeftConfig | None) -> CalibrationHead:
    if peft_config is not None or args.head_type != head.config.kind:
        raise InputError(
            f"A {head.config.kind} head on its own has no backbone for LoRA or for an {args.head_type} head. Use "
            "the default preset without LoRA, or give a model."
        )
    settings = {"shift": 0.0, "temperature": 1.0, "training": {}, **args.head_settings()}
    head.config, head.record = replace(head.config, **settings), TrainingRecord()
    head.load_state_dict(CalibrationHead(head.config).state_dict())
    return head
