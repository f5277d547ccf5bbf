"""Models by name whose every trace is kept on disk, so that a study runs each row once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch

from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.benchmark.model_files import fetch_config, model_version
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.modeling.loading import cached_commit
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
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


class CachedModel:
    """A backbone at one task. Its scorers serve as the `model` or `source` of any workflow.

    Args:
        name: A folder or a Hub id.
        task: What is asked and judged.
        cache_dir: Where the traces are kept.
        **changes: Other values for fields of the task's prompt.
    """

    def __init__(self, name: str, task: str, cache_dir: Path, **changes: Any) -> None:
        self.cache_dir = cache_dir
        self.task, self.prompt = task, replace(Task.named(task).prompt, **changes)
        self.backend = cached_backend(name, self.prompt, cache_dir, {})

    def scorer(self, head: CalibrationHead | None = None) -> HeadScorer:
        """This head with the backbone; by default a new one, which `fit` or `adapt` trains in place and returns."""
        if head is None:
            depth, width = self.backend.depth, self.backend.width
            config = HeadConfig.for_backbone("linear", depth, lambda _: width, self.task, prompt=self.prompt)
            head = CalibrationHead(config)
        return head_scorer(head, self.backend)
