"""From the questions that `CalibratedCausalLM` takes to the answers that it returns, whole or streamed."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self, TypeAlias, cast

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.core.answer import Answer
from rapcal_hf.core.store import chunks_of
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.scoring.factory import untrained_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task

# One question or many. A DataFrame and a Dataset count as many.
Questions: TypeAlias = str | Mapping[str, object] | Iterable[object]
Contexts: TypeAlias = str | Sequence[str | Sequence[str] | None] | None


def as_rows(questions: Questions, contexts: Contexts = None) -> tuple[Table, bool]:
    """Checked rows for one question or many, and whether it was one.

    A question is a string, a row with `question` or `messages`, or a conversation (a list of messages).
    """
    if isinstance(questions, str | Mapping) or _is_conversation(questions):
        context = {} if contexts is None else {"context": contexts}
        return read_table([_as_row(questions) | context]), True
    if isinstance(questions, Table) and contexts is None:
        return questions, False
    if hasattr(questions, "columns") or hasattr(questions, "column_names"):
        questions = read_table(questions)
    rows = [_as_row(question) for question in questions]
    if contexts is not None:
        if isinstance(contexts, str) or len(contexts) != len(rows):
            raise InputError(f"Expected a list of {len(rows)} contexts, one for each question.")
        rows = [{**row, "context": context} for row, context in zip(rows, contexts, strict=True)]
    return read_table(rows) if rows else Table([]), False


def unanswered(rows: Table, task: Task) -> Table:
    """The rows without any replies that they have."""
    return rows.with_rows(map(task.unanswered, rows))


def with_predictions(rows: Table, predictions: str | Sequence[str] | None, task: Task) -> Table:
    """The rows with these predictions. Without any, they must have their own."""
    if predictions is None:
        rows.require("prediction", hint="Pass the answers to score as `predictions`.")
        return rows
    texts = [predictions] if isinstance(predictions, str) else list(predictions)
    if len(texts) != len(rows):
        raise InputError(f"Expected one prediction for each of {len(rows)} questions, found {len(texts)}.")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"{rows.where(index)}: expected the prediction to be text, found {text!r}.")
    # A row's flags describe the answer that it came with, and so do its spans, if it came with another.
    return rows.with_rows(
        {**(row if row.get("prediction") in (None, text) else task.unanswered(row)), "prediction": text, "flags": []}
        for row, text in zip(rows, texts, strict=True)
    )


def _as_row(question: object) -> Row:
    if isinstance(question, Mapping):
        return dict(question)
    return {"messages" if _is_conversation(question) else "question": question}


def _is_conversation(value: object) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else None
    return isinstance(first, Mapping) and {"role", "content"} <= first.keys()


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
    """`scorer` if it suits the task. A plain backbone gets a temporary one with that task's prompt."""
    if scorer.head.is_trained or name in (None, scorer.task.name) or not isinstance(scorer.backend, LocalBackend):
        scorer.head.config.require_task(name)
        return scorer
    task = Task.named(str(name))
    return untrained_scorer(scorer.backend, task.name, task.prompt)


def _with_value(answer: Answer, row: Row, task: Task) -> Answer:
    return replace(answer, value=task.value(row, answer.text))


class AnswerStream:
    """Iterates over the pieces of an answer's text. `close`, or the end of a `with` block, cancels the rest.

    Attributes:
        answer: The whole `Answer`, with its confidence, once the last piece has been read. None until then.
    """

    def __init__(self, pieces: Generator[str, None, Answer], is_valid: Callable[[], bool]) -> None:
        self._pieces, self._is_valid = pieces, is_valid
        self.answer: Answer | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if self.answer is None and not self._is_valid():
            raise HeadError("The model's head has changed since this stream began. Switch back, or start another.")
        try:
            return next(self._pieces)
        except StopIteration as end:
            self.answer = self.answer or end.value
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop generating."""
        self._pieces.close()
