"""A second import path for `rapcal_hf._reasoning`."""

from rapcal_hf._reasoning import final_answer, final_answer_span

__all__ = ["final_answer", "final_answer_span"]
