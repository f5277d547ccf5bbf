"""Faster float32 products on an x86 CPU, for weights that were published in 16 bits.

With few rows, a product mostly waits for its weights to come from memory. Most checkpoints hold 16-bit numbers even
when they are loaded as float32, so a copy of half the size, laid out for FBGEMM's kernel, loses nothing. Inputs,
sums and outputs stay float32. Weights that such a copy would round are used as they are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import nn

# Smaller matrices stay in the CPU's cache anyway. All copies together take at most this many bytes.
_LEAST_WEIGHTS, _MOST_BYTES = 2**16, 2**31
# bfloat16's tiniest numbers are not float16's. The error that they leave must be of the size of float32's rounding.
_TOLERANCE = 2.0**-22
# For each layer, the signature of its weight and the copy, or None if it cannot have one. Engines share them.
_COPIES: WeakKeyDictionary[nn.Linear, tuple[torch.Tensor, torch.ScriptObject] | None] = WeakKeyDictionary()


class CompactWeights:
    """Copies of the weights of `model`'s linear layers. Outside `in_use`, the model is as it was."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._forwards: dict[nn.Linear, Callable[[torch.Tensor], torch.Tensor]] = {}

    def refresh(self) -> None:
        """Copy again each weight that has changed."""
        self._forwards, room = {}, _MOST_BYTES
        # torch means to move its quantised operators to another package.
        has_kernel = hasattr(torch.ops.quantized, "linear_dynamic_fp16")
        is_x86 = has_kernel and torch.backends.quantized.engine in ("x86", "fbgemm")
        is_supported = is_x86 and not torch.is_autocast_enabled("cpu")
        for layer in filter(_is_plain_linear, self._model.modules() if is_supported else ()):
            room -= layer.weight.nbytes // 2
            if room >= 0 and (copy := _copy_of(layer)) is not None:
                self._forwards[layer] = partial(_linear, layer, copy)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have the layers use the copies, without gradients. Their hooks, and adapters around them, run as ever."""
        layers = [layer for layer in self._forwards if "forward" not in vars(layer)]
        try:
            for layer in layers:
                vars(layer)["forward"] = self._forwards[layer]
            yield
        finally:
            for layer in layers:
                vars(layer).pop("forward", None)


def _is_plain_linear(module: nn.Module) -> bool:
    if type(module) is not nn.Linear or type(weight := module.weight) is not nn.Parameter:
        return False
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS


def _copy_of(layer: nn.Linear) -> torch.ScriptObject | None:
    weight, known = layer.weight.detach(), _COPIES.get(layer)
    if known is None and layer in _COPIES:
        return None
    # A weight can be changed without a trace, but not without changing this product.
    signature = weight @ torch.arange(1, layer.in_features + 1, dtype=weight.dtype, device=weight.device).sin()
    if known is None or not known[0].equal(signature):
        is_exact = all((part.half() - part).norm() <= _TOLERANCE * part.norm() for part in weight.split(1024))
        known = _COPIES[layer] = (
            (signature, torch.ops.quantized.linear_prepack_fp16(weight, None)) if is_exact else None
        )
    return known and known[1]


def _linear(layer: nn.Linear, copy: torch.ScriptObject, inputs: torch.Tensor) -> torch.Tensor:
    outputs = torch.ops.quantized.linear_dynamic_fp16(inputs, copy)
    return outputs if layer.bias is None else outputs.add_(layer.bias)
