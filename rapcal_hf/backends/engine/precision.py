"""The precision that a backbone computes in, and which ones this CPU has instructions for."""

from functools import cache

import torch

from rapcal_hf.backends.architecture import Backbone
from rapcal_hf.backends.engine.memory import bound_kernel_caches
from rapcal_hf.backends.engine.products import int8_sums_are_exact
from rapcal_hf.errors import InputError

INT8 = "int8"


@cache
def has_instructions(precision: str) -> bool:
    """Whether this CPU multiplies matrices of `bfloat16` or `int8` faster than those of `float32`."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    if precision == "bfloat16":
        return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return precision == INT8 and int8_sums_are_exact()


def precision_of(backbone: Backbone) -> str:
    """`int8` if the engine is to multiply its float32 weights so, and otherwise the name of their type."""
    name = str(backbone.dtype).removeprefix("torch.")
    return INT8 if name == "float32" and getattr(backbone.get_decoder(), "computes_in_int8", False) else name


def chosen_precision(asked: object, on_accelerator: bool, learned: str | None = None) -> object:
    """What the `dtype` of a loader comes to on this machine, for a head that `learned` in some precision.

    >>> chosen_precision("auto", on_accelerator=False), chosen_precision("fast", on_accelerator=True)
    ('float32', 'auto')
    """
    fastest_first = {"auto": [learned or "float32"], "fast": ["bfloat16", INT8], INT8: [INT8]}
    asked = INT8 if asked is torch.int8 else asked  # `pipeline` turns the name into torch's type.
    if not on_accelerator and str(learned if asked == "auto" else asked).endswith(("fast", "bfloat16", INT8)):
        bound_kernel_caches()
    if isinstance(asked, str) and asked in fastest_first:
        return "auto" if on_accelerator else next(filter(has_instructions, fastest_first[asked]), "float32")
    if isinstance(asked, str) and getattr(getattr(torch, asked, None), "is_floating_point", None) is not True:
        raise InputError(f"dtype must be auto, fast, float32, bfloat16, float16 or int8, but it is '{asked}'.")
    return asked
