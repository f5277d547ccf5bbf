"""From the questions that `CalibratedCausalLM` takes to the answers that it returns, whole or streamed."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Self, TypeAlias, cast

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Decoding
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.core.answer import Answer
from rapcal_hf.core.rows import silent
from rapcal_hf.core.span import span_column
from rapcal_hf.core.store import chunks_of
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.labels import for_each_row
from rapcal_hf.data.objects import as_context, as_json, as_message, as_reply, is_conversation, is_list, is_record
from rapcal_hf.data.plain import BadValue, show
from rapcal_hf.data.values import parse_text
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.scoring.best_of import BestOf
from rapcal_hf.scoring.factory import untrained_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import settings_in, task_name_in, with_settings

# One question or many. A DataFrame and a Dataset count as many.
Questions: TypeAlias = str | Mapping[str, object] | Iterable[object]
# A passage or a list of them, for one question; a list of those for many. A passage is text, a document or a record.
Contexts: TypeAlias = object


def as_rows(
    questions: Questions | None, context: Contexts = None, contexts: Contexts = None, replies: object = None
) -> tuple[Table, bool]:
    """Checked rows for one question or many, and whether it was one.

    A question is a string, a row with `question` or `messages`, or a conversation (a list of messages). Without any,
    a list of `replies` or of `contexts` says how many rows there are.
    """
    if context is not None and contexts is not None:
        raise InputError("Give `context` for one question, or `contexts` for many, and not both.")
    contexts = list(contexts) if is_list(contexts) else contexts
    if questions is None:
        if context is None and contexts is None:
            raise InputError("Give the questions, or else their `context`.")
        each = contexts if replies is None else replies
        questions = [{}] * len(each) if isinstance(each, list) else {}
    contexts = contexts if context is None else context
    if isinstance(questions, str | Mapping) or is_conversation(questions):
        return _read([_as_row(questions) | ({} if contexts is None else {"context": contexts})]), True
    if isinstance(questions, Table) and contexts is None:
        return questions, False
    if hasattr(questions, "columns") or hasattr(questions, "column_names"):
        questions = read_table(questions)
    rows = [_as_row(question) for question in questions]
    if contexts is not None:
        if len(each := list(contexts) if is_list(contexts) else [contexts] * len(rows)) != len(rows):
            raise InputError(
                f"Expected a list of {len(rows)} contexts, one for each question, found {len(each)}. To share "
                f"several passages, give contexts=[passages] * {len(rows)}."
            )
        rows = [{**row, "context": own} for row, own in zip(rows, each, strict=True)]
    return _read(rows) if rows else Table([]), False


def unanswered(rows: Table, task: Task) -> Table:
    """The rows without any replies that they have."""
    return rows.with_rows(map(task.unanswered, rows))


def with_predictions(rows: Table, predictions: object, task: Task) -> Table:
    """The rows with these predictions. Without any, they must have their own."""
    if predictions is None:
        rows.require("prediction", hint="Pass the answers to score as `predictions`.")
        return rows
    given = list(predictions) if is_list(predictions) else [predictions]
    if len(given) != len(rows):
        advice = " Give a reply that is an array as JSON text." if task.reply_schema(rows[0] if rows else {}) else ""
        raise InputError(f"Expected one prediction for each of {len(rows)} questions, found {len(given)}.{advice}")
    replies = iter(given)
    texts = for_each_row(rows, lambda row: _as_text(next(replies), row, task))
    # A row's flags describe the answer that it came with, and so do its spans, if it came with another.
    return rows.with_rows(
        {**(row if row.get("prediction") in (None, text) else task.unanswered(row)), "prediction": text, "flags": []}
        for row, text in zip(rows, texts, strict=True)
    )


def _as_text(reply: object, row: Row, task: Task) -> str:
    if isinstance(reply := as_reply(reply), str):
        try:
            return str(parse_text(reply))
        except BadValue as error:
            raise InputError(f"the prediction {error}.") from None
    schema = task.reply_schema(row)
    if schema is not None and schema.get("type") == "array" and not is_list(reply):
        raise InputError("a list stands for several replies, so give one that is an array as JSON text.")
    if schema is not None and (is_record(reply) or is_list(reply)):
        return as_json(reply)
    advice = " For structured output, give schema= too." if is_record(reply) else ""
    raise InputError(f"expected the prediction to be text, found {show(reply)}.{advice}")


def _read(rows: Sequence[Row]) -> Table:
    return read_table(for_each_row(rows, _without_objects))


def _without_objects(row: Row) -> Row:
    context = {"context": as_context(row["context"])} if "context" in row else {}
    turns = row.get("messages")
    return row | context | ({"messages": list(map(as_message, turns))} if isinstance(turns, list | tuple) else {})


def _as_row(question: object) -> Row:
    if question is None or isinstance(question, Mapping):
        return dict(question or {})
    return {"messages" if is_conversation(question) else "question": question}


def answers_to(rows: Table, scorer: HeadScorer, decoding: Decoding) -> list[Answer]:
    """The answer of each row: its `prediction`, or else a new one."""
    scorer.check(rows, answered=False)
    found = [answer for chunk in chunks_of(rows) for answer in scorer.answers(chunk, scorer.replies(chunk, decoding))]
    return [_with_value(answer, row, scorer.task) for answer, row in zip(found, rows, strict=True)]


def best_answers(rows: Table, scorer: HeadScorer, decoding: Decoding, best_of: BestOf) -> list[Answer]:
    """The best of several new answers to each row."""

    def draw(asked: Table, decoding: Decoding) -> list[Row]:
        pairs = zip(asked, answers_to(asked, scorer, decoding), strict=True)
        return [
            {**row, "prediction": own.text, "confidence": own.confidence, "flags": own.flags}
            | {"spans": span_column(own.spans), "choice_probs": own.choice_probs, "answer": own}
            for row, own in pairs
        ]

    def as_chosen(row: Row) -> Answer:
        pairs = zip(row["answer"].spans, scorer.task.spans_in(row), strict=True)
        spans = tuple(replace(span, confidence=chosen.confidence) for span, chosen in pairs)
        return replace(row["answer"], confidence=row["confidence"], spans=spans, best_of=row["best_of"])

    if best_of.n == 1:
        return answers_to(rows, scorer, decoding)
    scorer.check(rows, answered=False)
    return list(map(as_chosen, best_of.answer(rows, decoding, silent, task=scorer.task, draw=draw)))


def under_settings(rows: Table, scorer: HeadScorer, **given: object) -> tuple[Table, HeadScorer]:
    """The rows with a call's `choices` or `schema`, and the scorer for the task that those imply."""
    settings = settings_in(given)
    return with_settings(rows, settings), scorer_for_task(scorer, task_name_in(settings))


def reviews_of(rows: Table, scorer: HeadScorer, replies: object, batch_size: int = DEFAULT_BATCH_SIZE) -> list[Answer]:
    """The answer of each given reply or, without `replies`, of each row's own."""
    rows = with_predictions(rows, replies, scorer.task)
    if not scorer.reads_a_column:
        rows = rows.with_rows(for_each_row(rows, lambda row: _with_a_prompt(row, scorer.task)))
    return answers_to(rows, scorer, Decoding(batch_size=batch_size))


def _with_a_prompt(row: Row, task: Task) -> Row:
    """Without a question, a language model reads the reply after a user's turn that holds only the context."""
    if "context" not in row or row.get("messages") or task.shown(row).get("question"):
        return row
    return {**row, "messages": [{"role": "user", "content": ""}]}


def with_abstentions(answers: list[Answer], min_confidence: float | None) -> list[Answer]:
    if min_confidence is None:
        return answers
    return [replace(answer, abstain=answer.confidence < min_confidence) for answer in answers]


def pieces_of_answer(
    rows: Table, scorer: HeadScorer, decoding: Decoding, min_confidence: float | None
) -> Generator[str, None, Answer]:
    """Yield the text of a new answer to the one row as it is generated, and return that answer."""
    task = scorer.task
    if scorer.generates:
        trace = yield from cast(LocalBackend, scorer.backend).stream(task.shown_rows(rows)[0], task, decoding)
        answer = _with_value(scorer.answers(rows, scorer.replies_of(rows, [trace]))[0], rows[0], task)
    else:
        (answer,) = answers_to(rows, scorer, decoding)
        yield answer.text
    return with_abstentions([answer], min_confidence)[0]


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

    def __init__(
        self, pieces: Generator[str, None, Answer], is_valid: Callable[[], bool], lock: AbstractContextManager[object]
    ) -> None:
        self._pieces, self._is_valid, self._lock = pieces, is_valid, lock
        self.answer: Answer | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if self.answer is None and not self._is_valid():
            raise HeadError("The model's head has changed since this stream began. Switch back, or start another.")
        try:
            with self._lock:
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
