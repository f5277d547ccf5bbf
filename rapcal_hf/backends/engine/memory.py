"""How much memory there is to use, and what to do when it runs out."""

import logging
import os

import numpy as np
import psutil
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from rapcal_hf.backends.architecture import Backbone, text_config
from rapcal_hf.errors import RapcalError

logger = logging.getLogger(__name__)
# More than the shapes of one pass, or each layer would compile them again.
_KERNELS = 192
# A pass is left this many bytes of a device, or half of what is free if that is less. It computes this many logits.
_PASS_BYTES, _PASS_LOGITS = 2**32, 2**27


def accelerators(backbone: Backbone) -> set[torch.device]:
    """The devices other than the CPU that hold some of the weights."""
    return {weight.device for weight in backbone.parameters() if not (weight.is_cpu or weight.is_meta)}


def free_bytes(device: torch.device) -> int:
    """What this process can still allocate on `device`."""
    # `torch.accelerator` cannot tell in the oldest torch that we support.
    module = torch.get_device_module(device)
    if not hasattr(module, "mem_get_info"):  # A CPU, or Apple's GPU, which shares its memory.
        return psutil.virtual_memory().available
    return module.mem_get_info(device)[0] + module.memory_reserved(device) - module.memory_allocated(device)


def spare_bytes(device: torch.device, held: int = 0) -> int:
    """What a cache that has `held` bytes there may take in all, and still leave room for a pass."""
    room = free_bytes(device) + held
    return max(room // 2, room - _PASS_BYTES)


def most_outputs(backbone: Backbone) -> int:
    """At how many positions one pass may compute logits."""
    return _PASS_LOGITS // text_config(backbone).vocab_size


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error)


def halved(batch_size: int) -> int:
    """The batch size to try after memory has run out at this one.

    Raises:
        RapcalError: If it is 1.
    """
    if batch_size == 1:
        raise RapcalError(
            "Out of memory on a single row. Shorten the longest rows, or use a smaller or quantised model."
        )
    clear_device_cache(garbage_collection=True)
    logger.warning("Out of memory; continuing with a batch size of %d.", batch_size // 2)
    return batch_size // 2


def keep_freed_memory() -> None:
    """Have the C library reuse the memory of a layer's temporaries, which saves a tenth of a CPU's time.

    glibc hands freed memory back to the system, and faults it in again in the next layer, unless it has seen a larger
    block freed (of at most 32 MiB). This block is never written to, so it costs nothing.
    """
    np.empty(30 * 2**20, np.uint8)


def bound_kernel_caches() -> None:
    """oneDNN and torch each keep the kernels of 1,024 shapes, a gigabyte in all. They read this at first use."""
    for name in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(name, str(_KERNELS))
