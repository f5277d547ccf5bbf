"""Going on with less when memory runs out."""

import logging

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
    logger.warning("Out of memory; going on with a batch size of %d.", batch_size // 2)
    return batch_size // 2
