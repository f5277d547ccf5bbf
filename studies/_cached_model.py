"""A model whose traces are cached on disk, so that a study runs it once for each row."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rapcal_hf import CalibrationHead
from rapcal_hf.benchmark.models import cached_backend
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task


class CachedModel:
    """A backbone at one task. Its scorers serve as the `model` or `source` of any workflow.

    Args:
        name: A folder or a Hub id.
        task: What is asked and judged.
        cache_dir: Where the traces are kept.
        options: For loading it, such as its `dtype`.
        **changes: Other values for fields of the task's prompt.
    """

    def __init__(
        self, name: str, task: str, cache_dir: Path, options: Mapping[str, Any] | None = None, **changes: Any
    ) -> None:
        self.cache_dir = cache_dir
        self.task, self.prompt = task, replace(Task.named(task).prompt, **changes)
        self.backend = cached_backend(name, self.prompt, cache_dir, options or {})

    def scorer(self, head: CalibrationHead | None = None) -> HeadScorer:
        """This head with the backbone; by default a new one, which `fit` or `adapt` trains in place and returns."""
        if head is None:
            depth, width = self.backend.depth, self.backend.width
            config = HeadConfig.for_backbone("linear", depth, lambda _: width, self.task, prompt=self.prompt)
            head = CalibrationHead(config)
        return head_scorer(head, self.backend)
