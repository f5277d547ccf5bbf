"""Models by name whose every trace is kept on disk, so that a study runs each row once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import torch

from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.benchmark.model_files import fetch_config, model_version
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.modeling.loading import cached_commit
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.workflows._models import open_model

# Raise this when a change to prompts, decoding or traces alters what the cache's keys stand for.
_CACHE_VERSION = 2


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
