"""A second import path for `rapcal_hf.grading.nli`."""

from rapcal_hf.grading.nli import NLIJudge

__all__ = ["NLIJudge"]
