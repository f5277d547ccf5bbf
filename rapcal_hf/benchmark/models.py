"""Models by name: a backend whose passes are cached, and cache keys that follow the model's files."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from transformers import AutoConfig, PreTrainedConfig
from transformers.utils import CONFIG_NAME, find_adapter_config_file

from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.core.files import file_checksum
from rapcal_hf.core.keys import Key
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.store import Store
from rapcal_hf.heads.storage import hub_options_in, unknown_model
from rapcal_hf.modeling.loading import cached_commit
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.modeling.opening import open_model

Value = TypeVar("Value")
# Raise this when a change to prompts, decoding or traces alters what the cache's keys stand for.
_CACHE_VERSION = 2
# What a Trainer keeps beside the weights to resume training. It can be larger than they are.
_NOT_THE_MODEL = ("optimizer", "scheduler", "rng_state", "trainer_state", "README", ".")


def cached_backend(name: str, prompt: PromptConfig, cache_dir: Path, options: Mapping[str, Any]) -> CachingBackend:
    """The backbone `name` under `prompt`. It is loaded, with `options`, only if a row is not in the cache."""
    config = fetch_config(name, options)
    public = {key: value for key, value in options.items() if key != "token"}
    dtype = "auto" if torch.accelerator.is_available() else "float32"
    revision = cached_commit(name, **public) or model_version(name, public, cache_dir)
    identity = [_CACHE_VERSION, name, {"dtype": dtype, **public}, revision, prompt.key()]

    def load() -> CalibratedCausalLM:
        return cast(CalibratedCausalLM, open_model(name, {**options, "prompt": prompt}).model)

    return CachingBackend(load, config, cache_dir / "rows", identity)


def fetch_config(name: str, options: Mapping[str, object]) -> PreTrainedConfig:
    """A model's config, or that of a LoRA's base. Fetching it also puts the newest commit in the Hub's cache."""
    try:
        lora_file = find_adapter_config_file(name, **hub_options_in(options))
        if lora_file and not Path(name, CONFIG_NAME).exists():
            lora = json.loads(Path(lora_file).read_bytes())
            name = lora["base_model_name_or_path"]
            options = {**options, "revision": lora.get("revision"), "subfolder": None}
        return AutoConfig.from_pretrained(
            name, trust_remote_code=options.get("trust_remote_code"), **hub_options_in(options)
        )
    except (OSError, ValueError) as error:
        raise unknown_model(name, error) from error


def content_of(name: str, options: Mapping[str, object] | None = None) -> str | None:
    """A digest of a file or of a model's folder, or the commit of a Hub model on this machine. Else None."""
    options, path = options or {}, Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return _file_digest(path)
    if name and os.path.isdir(folder := path / str(options.get("subfolder") or "")):
        files = [file for file in sorted(folder.iterdir()) if file.is_file()]
        digests = [(file.name, _file_digest(file)) for file in files if not file.name.startswith(_NOT_THE_MODEL)]
        return hashlib.sha256(repr(digests).encode()).hexdigest()
    return cached_commit(name, **options)


def model_version(name: str, options: Mapping[str, object], cache_dir: Path) -> object:
    """A model's part of a cache key: JSON that changes exactly when its files do."""
    content = content_of(name, options)
    listing = [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in sorted(Path(name).glob("*"))]
    # The listing does not look into a subfolder, so it cannot stand in for the content there.
    return content if options.get("subfolder") else settled_key(cache_dir, name, listing, content)


def settled_key(cache_dir: Path, name: object, loose: object, exact: object) -> object:
    """The cache key for `exact`: the `loose` key if `exact` is the first value seen with it, else `exact` itself.

    Version 0.1 cached passes under loose keys, which missed some changes. This reuses those passes and misses none.
    """
    folder = cache_dir / "keys"

    def choose() -> object:
        (first,) = stored(folder, ["loose", name, loose], lambda: [{"exact": exact}])
        return loose if first["exact"] == exact else exact

    return stored(folder, ["exact", name, exact], lambda: [{"key": choose()}])[0]["key"]


def stored(folder: Path, key: object, compute: Callable[[], Value]) -> Value:
    """What `compute` returns, cached in `folder`. `key` is JSON, of all that shapes it.

    This is for a model's output. Metrics also depend on code, and go in `Parts`.
    """
    text = json.dumps(key, sort_keys=True, default=str)
    return Store(folder, Key("passes", text, v1=text)).once(compute)


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _hashed(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _hashed(path: Path, *stamp: int) -> str:
    """`stamp` only avoids a second read in this process: a copy can keep a file's size and modification time."""
    return file_checksum(path)
