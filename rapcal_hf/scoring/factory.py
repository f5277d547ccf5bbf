"""The scorer that suits a head's task and its backend."""

from rapcal_hf.backends.backend import Backend
from rapcal_hf.core.trace import PROBABILITY_COLUMNS
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.choice import ChoiceScorer
from rapcal_hf.scoring.head import HeadScorer, Model


def head_scorer(head: CalibrationHead, backend: Backend, model: Model | None = None) -> HeadScorer:
    """The arguments are `HeadScorer`'s."""
    if not head.task.has_options:
        return HeadScorer(head, backend, model)
    if backend.name in PROBABILITY_COLUMNS:
        raise InputError(
            f"The task `{head.task.name}` has a model read every option, and `{backend.name}` speaks only of the "
            "reply. Give --model, or take the default task for a confidence without `choice_probs`."
        )
    return ChoiceScorer(head, backend, model)
