"""A chat request with `best_of`: several requests to the chat backend, and the best of their replies."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from rapcal_hf.backends.api import seed_of_sample
from rapcal_hf.backends.completer import total_usage
from rapcal_hf.data import Row
from rapcal_hf.data.completions import Json
from rapcal_hf.data.table import without_columns
from rapcal_hf.scoring.best_of import BestOf, Candidates, as_sample, temperature_of
from rapcal_hf.serving import threads
from rapcal_hf.serving.chat_request import Chat
from rapcal_hf.serving.completions import score_fields
from rapcal_hf.serving.errors import HttpError
from rapcal_hf.tasks import Task

_Scored: TypeAlias = tuple[Json, list[Row]]


async def best_completion(
    chat: Chat, first: _Scored, best_of: BestOf, task: Task, complete: Callable[[Chat, None], Awaitable[_Scored]]
) -> _Scored:
    """The best of the `first` completion and of samples, with the `usage` of all, and its row."""

    async def draw(number: int) -> _Scored | None:
        try:
            return await complete(request_for(chat, number), None)
        except HttpError:
            return None  # The replies so far have been paid for, so the best of them is returned.

    completions: list[Json] = []
    found: list[_Scored | None] = [first]
    drawn = Candidates(task)
    while found:
        for completion, (row, *_) in filter(None, found):
            completions.append(completion)
            # An unscored reply must not be ranked by its likelihood.
            drawn.replies.append(without_columns(row, ["sample"]) | {"confidence": row.get("confidence")})
        numbers = () if None in found else await threads.run(partial(best_of.next_samples, drawn))
        found = await asyncio.gather(*map(draw, numbers))
    best, row = await threads.run(partial(best_of.choose, drawn))
    choice, scores = completions[best]["choices"][0], score_fields(row)
    # The choice's own offsets count any reasoning before the reply.
    spans = [a | {"confidence": b["confidence"]} for a, b in zip(choice["spans"], scores["spans"], strict=True)]
    return {**completions[best], "choices": [choice | scores | {"spans": spans}], **total_usage(*completions)}, [row]


def request_for(chat: Chat, number: int) -> Chat:
    """The first reply is greedy. An upstream may go without a temperature that it refuses, but for the client's."""
    request = chat.request
    fields = {"temperature": temperature_of(number, request.temperature)}
    seed = {} if request.seed is None else {"seed": seed_of_sample(request.seed, number)}
    return replace(
        chat,
        request=request.model_copy(update=fields),
        body=chat.body | fields | seed,
        row=as_sample(chat.row, number),
        added=frozenset(() if fields["temperature"] == request.temperature else fields),
    )
