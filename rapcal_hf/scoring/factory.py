"""The scorer that suits a head's task and its backend."""

from rapcal_hf.backends.backend import Backend
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.head import HeadScorer, Model


def head_scorer(head: CalibrationHead, backend: Backend, model: Model | None = None) -> HeadScorer:
    """The arguments are `HeadScorer`'s."""
    return HeadScorer(head, backend, model)
