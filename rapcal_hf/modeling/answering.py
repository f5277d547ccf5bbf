"""From rows to the `Answer`s that `CalibratedCausalLM` returns."""

from collections.abc import Generator
from dataclasses import replace
from typing import cast

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.core.answer import Answer
from rapcal_hf.core.store import chunks_of
from rapcal_hf.data import Row, Table
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task


def answers_to(rows: Table, scorer: HeadScorer, decoding: Decoding) -> list[Answer]:
    """The answer of each row: its `prediction`, or else a new one."""
    scorer.check(rows, answered=False)
    found = [answer for chunk in chunks_of(rows) for answer in scorer.answers(chunk, scorer.replies(chunk, decoding))]
    return [_with_value(answer, row, scorer.task) for answer, row in zip(found, rows, strict=True)]


def pieces_of_answer(rows: Table, scorer: HeadScorer, decoding: Decoding) -> Generator[str, None, Answer]:
    """Yield the text of a new answer to the one row as it is generated, and return that answer."""
    task = scorer.task
    if not scorer.generates:
        (answer,) = answers_to(rows, scorer, decoding)
        yield answer.text
        return answer
    trace = yield from cast(LocalBackend, scorer.backend).stream(task.shown_rows(rows)[0], task, decoding)
    return _with_value(scorer.answers(rows, scorer.replies_of(rows, [trace]))[0], rows[0], task)


def scorer_for_task(scorer: HeadScorer, name: str | None) -> HeadScorer:
    """`scorer` if it suits the task. A plain backbone takes on any other for one call, with its prompt."""
    like = scorer.backend
    if scorer.head.is_trained or name in (None, scorer.task.name) or not isinstance(like, LocalBackend):
        scorer.head.config.require_task(name)
        return scorer
    task = Task.named(str(name))
    backend = LocalBackend(like.backbone, like.tokenizer, task.prompt)
    config = HeadConfig.for_backend(backend.name, backend.provides, task.name, prompt=task.prompt)
    return head_scorer(CalibrationHead(config), backend)


def _with_value(answer: Answer, row: Row, task: Task) -> Answer:
    return replace(answer, value=task.value(row, answer.text))
