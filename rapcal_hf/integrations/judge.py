"""Where `NLIJudge` was released."""

from rapcal_hf.grading.nli import NLIJudge

__all__ = ["NLIJudge"]
