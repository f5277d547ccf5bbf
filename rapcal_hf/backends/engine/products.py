"""Matrix products on an x86 CPU, from a copy of the weights in the layout of FBGEMM's or oneDNN's kernel.

With few rows a product mostly waits for its weights to come from memory, and with many for the arithmetic. Fewer bits
shorten both waits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
from scipy.linalg import hadamard

# `inputs @ weight.T`, for inputs of any floating-point type.
Product: TypeAlias = Callable[[torch.Tensor], torch.Tensor]
# bfloat16's tiniest numbers are not float16's. The error that they leave must be of the size of float32's rounding.
_TOLERANCE = 2.0**-22
# The number of rows that oneDNN lays a copy out for. The layout suits any other number too.
_ROWS = 64
# How many neighbouring inputs are mixed before they are rounded to 8 bits.
_MIXED = 64
_X86 = ("x86", "fbgemm")


def exact_product(weight: torch.Tensor) -> Product | None:
    """In float32, from a float16 copy. Most weights are published in 16 bits; None for those that it would round."""
    # torch means to move its quantised operators to another package.
    if not hasattr(torch.ops.quantized, "linear_dynamic_fp16") or torch.backends.quantized.engine not in _X86:
        return None
    if any((part.half().float() - part).norm() > _TOLERANCE * part.float().norm() for part in weight.split(1024)):
        return None
    return partial(_in_float32, torch.ops.quantized.linear_prepack_fp16(weight.float(), None))


def bfloat16_product(weight: torch.Tensor) -> Product:
    """With inputs and outputs in bfloat16, and sums in float32."""
    return partial(_in_bfloat16, torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS))


def int8_product(weight: torch.Tensor) -> Product:
    """With a scale for each row of the weights and for each token, so that no token changes another's result.

    A language model has a few inputs that dwarf the others, and would take all 8 bits. A Hadamard rotation of both
    sides spreads them out, and leaves the product as it is (Ashkboos et al., 2024).
    """
    size = math.gcd(_MIXED, weight.shape[1])
    rotation = torch.tensor(hadamard(size) / math.sqrt(size), dtype=torch.float32, device=weight.device)
    scaled, scales = _rotated_and_scaled(weight, rotation)
    packed = torch.ops.onednn.qlinear_prepack(scaled.round_().to(torch.int8), [_ROWS, weight.shape[1]])
    return partial(_in_int8, rotation, (packed, scales[:, 0], scales.new_zeros(len(scales), dtype=torch.long)))


def int8_sums_are_exact() -> bool:
    """Whether the CPU has VNNI. Without it, oneDNN adds pairs of products in 16 bits, which the largest overflow."""
    # Each rotated input and weight is the largest of its row.
    spikes = torch.eye(_MIXED, dtype=torch.float32, device="cpu")[[0] * _ROWS]
    return bool((int8_product(spikes)(spikes) - 1).abs().max() < 1e-3)


def _in_float32(copy: torch.ScriptObject, inputs: torch.Tensor) -> torch.Tensor:
    return torch.ops.quantized.linear_dynamic_fp16(inputs.float(), copy)


def _in_bfloat16(copy: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs.bfloat16(), copy, None, "none", [], "")


def _in_int8(rotation: torch.Tensor, copy: tuple[torch.Tensor, ...], inputs: torch.Tensor) -> torch.Tensor:
    scaled, scales = _rotated_and_scaled(inputs, rotation)
    # The fast kernel takes unsigned inputs, so 128 stands for 0. The cast rounds down.
    unsigned = scaled.add_(128.5).to(torch.uint8)
    linear = torch.ops.onednn.qlinear_pointwise.default
    outputs = linear(unsigned, 1.0, 128, *copy, None, 1.0, 0, torch.float32, "none", [], "")
    return outputs.view(*inputs.shape[:-1], outputs.shape[-1]).mul_(scales)


def _rotated_and_scaled(rows: torch.Tensor, rotation: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows within -127 and 127, and the scale of each."""
    rotated = (rows.reshape(-1, len(rotation)) @ rotation).view(rows.shape)
    scales = rotated.abs().amax(-1, keepdim=True).clamp_(min=1e-30).div_(127)
    return rotated.div_(scales), scales
