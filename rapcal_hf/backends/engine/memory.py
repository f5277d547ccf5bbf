"""Handling out-of-memory errors, and reusing freed memory."""

import logging

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from rapcal_hf.errors import RapcalError

logger = logging.getLogger(__name__)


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
