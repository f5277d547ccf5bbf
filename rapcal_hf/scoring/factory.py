"""The scorer for each type of head."""

from rapcal_hf.backends.backend import Backend
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.choice import ChoiceScorer
from rapcal_hf.scoring.head import HeadScorer, Model

_SCORERS: dict[str, type[HeadScorer]] = {"span": HeadScorer, "option": ChoiceScorer}


def head_scorer(head: CalibrationHead, backend: Backend, model: Model | None = None) -> HeadScorer:
    """The arguments are `HeadScorer`'s."""
    return _SCORERS[head.task.head_type](head, backend, model)
