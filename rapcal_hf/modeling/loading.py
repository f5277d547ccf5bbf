"""Loading a backbone and its tokenizer with this package's defaults and messages."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from transformers import AutoModelForCausalLM, AutoTokenizer

from rapcal_hf.errors import InputError
from rapcal_hf.heads.storage import HUB_OPTIONS, unknown_model
from rapcal_hf.modeling.adapters import remove_layers


def load_backbone(name: str | os.PathLike[str], **options: Any) -> tuple[Any, str | None]:
    """Return the backbone and, if it came from the Hub, its commit. The type is float32 unless it is for a GPU."""
    name, options = os.path.expanduser(name), {key: value for key, value in options.items() if value is not None}
    if options.get("dtype", "auto") == "auto":
        on_accelerator = torch.accelerator.is_available() and options.get("device_map", "cpu") != "cpu"
        options["dtype"] = "auto" if on_accelerator else torch.float32
    try:
        backbone = AutoModelForCausalLM.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise unknown_model(name, error) from error
    if backbone._hf_peft_config_loaded:
        # `name` is a fine-tuned LoRA. A head belongs to that model, not to the base whose name it was given.
        remove_layers(backbone, merge=True)
        backbone.base_name = backbone.config.name_or_path
        backbone.name_or_path = backbone.config.name_or_path = name
    return backbone, cached_commit(name, **options)


def tokenizer_for(backbone: Any, **options: Any) -> Any:
    """The backbone's own tokenizer. A fine-tuned LoRA that was saved without one uses its base model's."""
    try:
        return load_tokenizer(backbone.config.name_or_path, **options)
    except InputError:
        if not hasattr(backbone, "base_name"):
            raise
        return load_tokenizer(backbone.base_name, **{**options, "revision": None, "subfolder": None})


def load_tokenizer(name: str | os.PathLike[str], **options: Any) -> Any:
    if not name:
        raise InputError("This backbone has no name to load a tokenizer from. Pass one as `tokenizer=`.")
    wanted = {key: options[key] for key in (*HUB_OPTIONS, "trust_remote_code") if options.get(key) is not None}
    try:
        return AutoTokenizer.from_pretrained(str(name), **wanted)
    except (OSError, ValueError) as error:
        raise unknown_model(name, error) from error


def cached_commit(name: str, **options: Any) -> str | None:
    """The commit of a Hub model that has been loaded before. It makes no request."""
    if not name or Path(name).is_dir():
        return None
    file = Path(options.get("subfolder") or "", "config.json")
    cached = None
    with suppress(HFValidationError):  # A folder that has gone since.
        cached = try_to_load_from_cache(name, file.as_posix(), options.get("cache_dir"), options.get("revision"))
    return Path(cached).parents[len(file.parts) - 1].name if isinstance(cached, str) else None
