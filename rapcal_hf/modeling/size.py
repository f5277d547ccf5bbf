"""Refusing a model that is too large for the memory: before it loads where that is certain, or else as it fails."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import psutil
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMultimodalLM, PreTrainedConfig
from transformers.integrations.accelerate import check_and_set_device_map
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled

from rapcal_hf.backends.engine.memory import is_out_of_memory
from rapcal_hf.errors import RapcalError

_REMEDY = (
    "Try --device-map auto, which spreads it over all devices and offloads the rest; --dtype bfloat16, which is half "
    "of float32; or a quantised checkpoint, or --load_in_4bit in `fit` and `adapt`. In Python: device_map=, dtype= or "
    "quantization_config=."
)
# With these options the weights are smaller than the config says, or lie in several processes.
_UNKNOWN_SIZE = ("quantization_config", "gguf_file", "distributed_config", "tp_plan", "config")
# What a file that cannot be mapped says, and bitsandbytes where `auto` leaves layers without a GPU.
_SYMPTOMS = (os.strerror(errno.ENOMEM), "enough GPU RAM")


@contextmanager
def out_of_memory_explained(name: str) -> Iterator[None]:
    """Turn a lack of memory for the model `name` into an error that says what helps."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) or any(symptom in str(error) for symptom in _SYMPTOMS):
            raise RapcalError(f"The model '{name}' does not fit in the free memory. {_REMEDY}") from error
        raise


def require_room(name: str, options: Mapping[str, object]) -> None:
    """Raise `RapcalError` if `from_pretrained` would put more weights on one device than it can hold."""
    try:
        places = check_and_set_device_map(options.get("device_map")) or {"": "cpu"}
        if isinstance(places, str) or any(map(options.get, _UNKNOWN_SIZE)) or is_deepspeed_zero3_enabled():
            return
        (device,) = set(map(torch.device, places.values()))
        # Custom code is not asked about twice. The other options may override the config's fields.
        trusted = {"trust_remote_code": bool(options.get("trust_remote_code"))}
        config = AutoConfig.from_pretrained(name, **{k: v for k, v in options.items() if k != "dtype"} | trusted)
        if any(getattr(own, "quantization_config", None) for own in (config, config.get_text_config(decoder=True))):
            return
        stored, asked = config.dtype or torch.bfloat16, options["dtype"]
        dtype = stored if asked == "auto" else getattr(torch, str(asked).removeprefix("torch."))
        needed, room = _count_weights(config, trusted) * dtype.itemsize, _room(device, is_mapped=dtype == stored)
    except Exception:  # Its size cannot be known. If anything is wrong with it, loading will say what.
        return
    if needed > room:
        raise RapcalError(
            f"The model '{name}' needs {needed / 1e9:,.1f} GB for its weights in {str(dtype).removeprefix('torch.')}, "
            f"but {device} has {room / 1e9:,.1f} GB. {_REMEDY}"
        )


def _count_weights(config: PreTrainedConfig, options: Mapping[str, object]) -> int:
    """Of the language model alone, where it can be loaded without its encoders."""
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        try:
            return AutoModelForCausalLM.from_config(config, **options).num_parameters()
        except ValueError:
            return AutoModelForMultimodalLM.from_config(config, **options).num_parameters()


def _room(device: torch.device, *, is_mapped: bool) -> int:
    """An upper bound on the bytes that weights can have there, so that no model which fits is refused."""
    if hasattr(module := torch.get_device_module(device), "mem_get_info"):
        return module.mem_get_info(device)[1]  # A GPU that shares the CPU's memory reports too little as free.
    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    # Weights that are not converted stay in their file's pages. Other systems add swap as they need it.
    return memory.available + swap.free if psutil.LINUX and not is_mapped else memory.total + swap.total
