"""A task in one file: a reply is a list of words, and each word is judged by itself."""

import re
from typing import ClassVar

from rapcal_hf import PromptConfig
from rapcal_hf.tasks import Span, Task


class WordList(Task):
    name = "word_list"
    prompt = PromptConfig("List the words.", examples=(), template="{question}\nWords:", max_new_tokens=6)
    statistics = ("joint_logit", "mean_entropy")
    text_statistics: ClassVar = {"is_echo": lambda question, word: word in question.split()}

    @staticmethod
    def grader(prediction, answers):
        return set(prediction.split()) <= set(answers)

    def spans(self, row, reply):
        return [Span.of(reply, *word.span()) for word in re.finditer(r"\S+", reply)] or [Span(0, 0)]

    def span_labels(self, row, spans):
        return [span.text in row["answers"] for span in spans]
