"""Answers as users get them, and the questions that they may pass."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.table import ABOUT_AN_ANSWER
from rapcal_hf.errors import InputError
from rapcal_hf.grading.reasoning import final_answer
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.readings import Readings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """One answer.

    Attributes:
        text: The final answer, without any reasoning.
        confidence: The probability that it is correct. Without a trained head, this is the likelihood.
        likelihood: The joint probability of its tokens.
        flags: Any of `empty`, `truncated` and `seen_in_training`.
        abstain: Whether the confidence is below the `min_confidence` that was asked for.
    """

    text: str
    confidence: float
    likelihood: float
    flags: tuple[str, ...] = ()
    abstain: bool = False


@dataclass
class Assessment:
    """What one pass of the backbone gave for some rows: the answers, and the features behind them."""

    answers: list[Answer]
    features: torch.Tensor
    lengths: torch.Tensor

    @classmethod
    def of(
        cls,
        head: CalibrationHead,
        rows: Table,
        texts: Sequence[str],
        readings: Readings,
        truncated: Sequence[bool],
    ) -> "Assessment":
        features = head.features(readings, head.text_statistics(rows, texts))
        if broken := (~features.isfinite().all(1)).nonzero()[:, 0].tolist():
            raise InputError(
                f"{rows.where(broken[0])}: the backbone's output is not finite. If it runs in float16, load it "
                "in bfloat16 or float32."
            )
        scores = zip(head.predict(features).tolist(), readings.log_likelihood.double().exp().tolist(), strict=True)
        answers = []
        for index, (confidence, likelihood) in enumerate(scores):
            flags = {
                "empty": not final_answer(texts[index]),
                "truncated": truncated[index],
                "seen_in_training": head.record.has_seen(rows[index]),
            }
            answers.append(Answer(texts[index], confidence, likelihood, tuple(f for f in flags if flags[f])))
        _warn_of_long_answers(head, rows, readings.lengths)
        return cls(answers, features, readings.lengths)


def with_answer(row: Row, answer: Answer) -> Row:
    """The row with its answer's text and flags. A `likelihood` that it has stays: it may be another model's."""
    if row.get("prediction") is None:
        row = {column: value for column, value in row.items() if column not in ABOUT_AN_ANSWER}
    flags = list(dict.fromkeys([*(row.get("flags") or ()), *answer.flags]))
    likelihood = answer.likelihood if row.get("likelihood") is None else row["likelihood"]
    return {**row, "prediction": answer.text, "likelihood": likelihood, "flags": flags}


def _warn_of_long_answers(head: CalibrationHead, rows: Table, lengths: torch.Tensor) -> None:
    longest = head.config.training.get("longest_answer")
    if longest and (beyond := (lengths > max(2 * longest, 8)).nonzero()[:, 0].tolist()):
        logger.warning(
            "%s: this answer has %d tokens, far longer than any that the head learned from (%d). Confidences of "
            "such answers are unreliable; %d of %d here are that long.",
            *(rows.where(beyond[0]), lengths[beyond[0]], longest, len(beyond), len(rows)),
        )


def as_rows(questions: Any, contexts: Any = None) -> tuple[Table, bool]:
    """Checked rows for one question or many, and whether it was one.

    A question is a string, a row with `question` or `messages`, or a conversation (a list of messages).
    """
    single = isinstance(questions, str | Mapping) or _is_conversation(questions)
    if single:
        questions, contexts = [questions], None if contexts is None else [contexts]
    elif isinstance(questions, Table) and contexts is None:
        return _checked(questions), False
    elif hasattr(questions, "columns") or hasattr(questions, "column_names"):
        questions = read_table(questions)
    rows = [_as_row(question) for question in questions]
    if contexts is not None:
        if isinstance(contexts, str) or len(contexts) != len(rows):
            raise InputError(f"Expected a list of {len(rows)} contexts, one for each question.")
        rows = [{**row, "context": context} for row, context in zip(rows, contexts, strict=True)]
    return _checked(read_table(rows)) if rows else Table([]), single


def _checked(table: Table) -> Table:
    table.require("question")
    return table


def _as_row(question: Any) -> dict[str, Any]:
    if isinstance(question, Mapping):
        return dict(question)
    return {"messages" if _is_conversation(question) else "question": question}


def _is_conversation(value: Any) -> bool:
    is_filled_list = isinstance(value, list | tuple) and len(value) > 0
    return is_filled_list and isinstance(value[0], Mapping) and {"role", "content"} <= value[0].keys()
