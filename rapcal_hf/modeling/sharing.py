"""A copy of a model that costs no memory, so that freezing it, moving it or adding a LoRA leaves the model alone."""

import copy
import threading
from collections.abc import Iterable
from types import MethodType
from typing import TypeVar

from peft import PeftModel
from torch import nn
from transformers import PreTrainedModel

from rapcal_hf.modeling.adapters import tuner_layers

Module = TypeVar("Module", bound=nn.Module)


class CopyableLock:
    """A reentrant lock that lets its owner be copied or pickled. The copy gets a lock of its own."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CopyableLock, ()


def weight_sharing_copy(
    model: Module, own: Iterable[nn.Parameter] = (), replaced: dict[int, object] | None = None
) -> Module:
    """Copy the modules and parameter objects, but share the tensors' memory.

    Args:
        model: What is copied.
        own: The weights that the copy may change in place, and so gets memory of its own for.
        replaced: What the copy has in place of some objects, by their `id`.
    """
    # Unmerging an adapter subtracts it from these.
    merged = (weight for layer in tuner_layers(model) if layer.merged for weight in layer.parameters())
    copied = set(map(id, (*own, *merged)))
    # Quantised weights are of other types, and never move or learn.
    memo: dict[int, object] = {
        id(weight): copy.copy(weight) if type(weight) is nn.Parameter else weight
        for weight in model.parameters()
        if id(weight) not in copied
    }
    for module in model.modules():
        # Accelerate's hook may hold the offloaded weights, and a user's may be a method of any object.
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values(), vars(module).get("_hf_hook")]
        memo |= {id(hook): hook for hook in hooks if hook is not None}
    copied_model = copy.deepcopy(model, {**memo, **(replaced or {})})
    for module in copied_model.modules():
        # trl's trainers, and Accelerate in mixed precision, leave a `forward` behind that may call the original model.
        if isinstance(module, PreTrainedModel | PeftModel) and isinstance(vars(module).get("forward"), MethodType):
            del module.forward
    return copied_model
