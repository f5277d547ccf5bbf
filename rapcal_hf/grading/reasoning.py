"""Thinking tags and the final answer. They are defined below `data`, which reads them in stored completions."""

from rapcal_hf._reasoning import (
    THOUGHT_TAGS,
    closing_tag,
    end_of_thought,
    final_answer,
    final_answer_span,
    has_thought,
    opens_thought,
)

__all__ = [
    "THOUGHT_TAGS",
    "closing_tag",
    "end_of_thought",
    "final_answer",
    "final_answer_span",
    "has_thought",
    "opens_thought",
]
