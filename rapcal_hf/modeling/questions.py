"""The questions that `CalibratedCausalLM` takes, as checked rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.errors import InputError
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


def with_settings(rows: Table, settings: Mapping[str, object]) -> Table:
    """The rows with these `choices` or this `schema`, where they have none of their own."""
    return rows.with_rows({**row, **{key: row.get(key) or value for key, value in settings.items()}} for row in rows)


def numbered_repeats(rows: Table, count: int) -> Table:
    """Each row `count` times, numbered by `sample`, so that each gets its own draw."""
    repeated = rows.select(index for index in range(len(rows)) for _ in range(count))
    return repeated.with_rows({**row, "sample": index % count} for index, row in enumerate(repeated))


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
