"""The scorer for each type of head."""

from pkgutil import resolve_name

from rapcal_hf.backends.backend import Backend
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.head import HeadScorer, Model

# By name, since an option head needs scikit-learn and pandas, which are slow to import.
_SCORERS = {"span": "rapcal_hf.scoring.head:HeadScorer", "option": "rapcal_hf.scoring.choice:ChoiceScorer"}


def head_scorer(head: CalibrationHead, backend: Backend, model: Model | None = None) -> HeadScorer:
    """The arguments are `HeadScorer`'s."""
    return resolve_name(_SCORERS[head.task.head_type])(head, backend, model)


def untrained_scorer(backend: Backend, task: str, prompt: PromptConfig | None = None) -> HeadScorer:
    """A new head for `backend`. With a `prompt`, a local model gets a new backend too, and so is left unchanged."""
    if prompt is not None and isinstance(backend, LocalBackend):
        backend = LocalBackend(backend.backbone, backend.tokenizer, prompt, cache_bytes=backend.cache_bytes)
    config = HeadConfig.for_backend(backend.name, backend.provides, task, prompt=prompt)
    return head_scorer(CalibrationHead(config), backend)
