"""Excluding the head from FSDP's sharding."""

import re
from dataclasses import replace

from accelerate import Accelerator
from torch import nn


def keep_head_whole(model: nn.Module, head: nn.Module, accelerator: Accelerator) -> None:
    """Have FSDP leave each process its own copy of the head, in float32, and average their gradients.

    Sharded with the backbone, the head and its features would be rounded to the backbone's type, and it could be
    neither solved nor called on its own.
    """
    plugin = accelerator.state.fsdp_plugin
    ignored = plugin.ignored_modules or []
    if isinstance(ignored, str):
        ignored = [module for name, module in model.named_modules() if re.fullmatch(ignored, name)]
    plugin.ignored_modules = [*ignored, head]
    if plugin.mixed_precision_policy is not None:
        setting = "cast_forward_inputs" if accelerator.is_fsdp2 else "cast_root_forward_inputs"
        plugin.mixed_precision_policy = replace(plugin.mixed_precision_policy, **{setting: False})
    for parameter in head.parameters():
        parameter.register_hook(lambda gradient: accelerator.reduce(gradient, "mean"))
