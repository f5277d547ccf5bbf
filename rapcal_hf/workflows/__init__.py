"""One function for each step of the flow. Each command of `rapcal` calls the function of its name."""

from typing import TYPE_CHECKING

from rapcal_hf.core.lazy import lazy_imports

if TYPE_CHECKING:
    from rapcal_hf.workflows._adapt import adapt
    from rapcal_hf.workflows._answer import answer
    from rapcal_hf.workflows._calibrate import calibrate
    from rapcal_hf.workflows._cascade_threshold import cascade_threshold
    from rapcal_hf.workflows._choice_sets import choice_sets
    from rapcal_hf.workflows._demo import demo
    from rapcal_hf.workflows._evaluate import evaluate
    from rapcal_hf.workflows._fit import fit
    from rapcal_hf.workflows._grade import grade
    from rapcal_hf.workflows._monitor import monitor
    from rapcal_hf.workflows._pick import pick
    from rapcal_hf.workflows._push import push
    from rapcal_hf.workflows._recalibrate import recalibrate
    from rapcal_hf.workflows._score import score
    from rapcal_hf.workflows._serve import serve
    from rapcal_hf.workflows._threshold import threshold

__all__ = [
    "adapt",
    "answer",
    "calibrate",
    "cascade_threshold",
    "choice_sets",
    "demo",
    "evaluate",
    "fit",
    "grade",
    "monitor",
    "pick",
    "push",
    "recalibrate",
    "score",
    "serve",
    "threshold",
]

# The modules' names start with an underscore so that importing one never hides its function.
__getattr__ = lazy_imports(__name__)
