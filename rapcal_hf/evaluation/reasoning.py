"""A second import path for `rapcal_hf.grading.reasoning`."""

from rapcal_hf.grading.reasoning import final_answer, final_answer_span

__all__ = ["final_answer", "final_answer_span"]
