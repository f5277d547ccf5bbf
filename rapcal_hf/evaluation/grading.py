"""A second import path for `rapcal_hf.grading.graders`."""

from rapcal_hf.grading.graders import GRADER_NAMES, Grader, GraderSpec, NamedGrader, get_grader, question_text

__all__ = ["GRADER_NAMES", "Grader", "GraderSpec", "NamedGrader", "get_grader", "question_text"]
