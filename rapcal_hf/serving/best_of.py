"""A chat request with `best_of`: several requests to the chat backend, and the best of their replies."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from rapcal_hf.backends.api import seed_of_sample
from rapcal_hf.backends.completer import total_usage
from rapcal_hf.data import Row
from rapcal_hf.data.completions import Json
from rapcal_hf.data.table import without_columns
from rapcal_hf.scoring.best_of import TEMPERATURE, BestOf, as_sample
from rapcal_hf.serving import threads
from rapcal_hf.serving.chat_request import Chat
from rapcal_hf.serving.completions import score_fields
from rapcal_hf.serving.errors import HttpError
from rapcal_hf.tasks import Task


async def best_completion(
    chat: Chat, best_of: BestOf, task: Task, complete: Callable[[Chat, None], Awaitable[tuple[Json, list[Row]]]]
) -> tuple[Json, list[Row]]:
    """The chosen completion, with the `usage` of all, and its row."""
    completions: list[Json] = []
    rows: list[Row] = []

    async def draw(number: int) -> tuple[Json, list[Row]] | None:
        try:
            return await complete(_request_for(chat, number), None)
        except HttpError:
            if not number:
                raise
            return None  # The replies so far have been paid for, so the best of them is returned.

    found: list[tuple[Json, list[Row]] | None] = []
    while None not in found and (numbers := await threads.run(partial(best_of.next_samples, task, rows))):
        found = await asyncio.gather(*map(draw, numbers))
        for completion, (row, *_) in filter(None, found):
            completions.append(completion)
            # An unscored reply must not be ranked by its likelihood.
            rows.append(without_columns(row, ["sample"]) | {"confidence": row.get("confidence")})
    best, row = await threads.run(partial(best_of.choose, task, rows))
    choice = completions[best]["choices"][0] | without_columns(score_fields(row), ["spans"])
    if not row.get("spans"):  # Its one span is the whole reply.
        choice["spans"] = [{**span, "confidence": choice["confidence"]} for span in choice["spans"]]
    return {**completions[best], "choices": [choice], **total_usage(*completions)}, [row]


def _request_for(chat: Chat, number: int) -> Chat:
    """The first reply is greedy. An upstream that refuses a temperature is asked without, unless the client set it."""
    request = chat.request
    fields = {"temperature": (request.temperature or TEMPERATURE) if number else 0.0}
    seed = {} if request.seed is None else {"seed": seed_of_sample(request.seed, number)}
    return replace(
        chat,
        request=request.model_copy(update=fields),
        body=chat.body | fields | seed,
        row=as_sample(chat.row, number),
        added=frozenset(fields if request.temperature is None else ()),
    )
