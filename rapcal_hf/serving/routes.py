"""OpenAI's routes under `/v1`, and `/answer` and `/score`, which do for a request what the commands do for a file."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import TypeVar

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from starlette.requests import ClientDisconnect

from rapcal_hf.backends.client import strict_json
from rapcal_hf.core.answer import check_threshold
from rapcal_hf.data import Table, read_table
from rapcal_hf.data.scores import with_abstention
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.batching import Batcher
from rapcal_hf.serving.chat_request import ChatReader
from rapcal_hf.serving.completions import encoded, for_client, without_verdict
from rapcal_hf.serving.errors import NoModel
from rapcal_hf.serving.gateway import Gateway
from rapcal_hf.serving.recorder import Recorder
from rapcal_hf.serving.schemas import ROW_ERRORS, AnswerRequest, ChatRequest, Rows, ScoreRequest
from rapcal_hf.serving.settings import ServerSettings
from rapcal_hf.serving.streaming import ChatStream
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import with_settings
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.tasks.unanswered import ready_to_answer

Result = TypeVar("Result")


def chat_routes(reader: ChatReader, gateway: Gateway) -> APIRouter:
    router = APIRouter(prefix="/v1", responses={"4XX": {"description": "An `error` in OpenAI's format."}})

    @router.post("/chat/completions")
    async def chat_completions(request: Request, body: ChatRequest) -> Response:
        """Each choice gains `confidence`, `spans` and `flags`, and optionally `abstain` and `escalated`."""
        chat = reader.read(body, await request.json())
        if body.stream:
            return ChatStream(chat, lambda on_chunk: _while_connected(request, gateway.complete(chat, on_chunk)))
        completion = await _while_connected(request, gateway.complete(chat))
        # Frameworks drop the fields that they do not know, but show headers.
        first = completion["choices"][0]
        names = (name for name in ("confidence", "abstain", "escalated") if name in first)
        headers = {f"x-rapcal-{name}": encoded(first[name]).decode() for name in names}
        return Response(encoded(completion), headers=headers, media_type="application/json")

    @router.get("/models")
    async def models() -> JSONResponse:
        """The model that replies first."""
        return JSONResponse(await gateway.models())

    return router


def row_routes(scorer: HeadScorer, batcher: Batcher, recorder: Recorder, settings: ServerSettings) -> APIRouter:
    """Rows of both routes can share a batch."""
    router, task = APIRouter(), scorer.task
    post = partial(router.post, response_model=Rows, responses=ROW_ERRORS)
    fingerprint, grader = scorer.head.fingerprint, task.grader_for("default")

    async def respond(request: Request, body: ScoreRequest) -> JSONResponse:
        check_threshold(body.min_confidence, body.scored_by, fingerprint)
        if not body.rows:
            return JSONResponse({"rows": []})
        table = _table_of(body, task, settings.max_rows)
        if isinstance(body, AnswerRequest):
            if scorer.reads_a_column:
                raise NoModel(422)
            table = ready_to_answer(table, body.overwrite, task)
            scorer.backend.check(task.shown_rows(table), writing=True)
        else:
            scorer.check(table)
        table = table.with_rows(await _while_connected(request, asyncio.wrap_future(batcher.submit(table))))
        if isinstance(body, AnswerRequest):
            table = await asyncio.to_thread(with_labels, table, task, grader)
        threshold = settings.min_confidence if body.min_confidence is None else body.min_confidence
        rows = [with_abstention(row, threshold) for row in table]
        recorder.record([without_verdict(row, scorer.head) for row in rows])
        return JSONResponse({"rows": list(map(for_client, rows))})

    @post("/answer")
    async def answer(request: Request, body: AnswerRequest) -> JSONResponse:
        """Add `prediction`, `confidence`, `scored_by`, `likelihood`, `flags`, and `correct` where there is gold."""
        return await respond(request, body)

    @post("/score")
    async def score(request: Request, body: ScoreRequest) -> JSONResponse:
        """Set `confidence` and `scored_by` for each row's `prediction`, wherever that came from."""
        return await respond(request, body)

    return router


def _table_of(body: ScoreRequest, task: Task, max_rows: int) -> Table:
    """The request's rows, with its `choices` or `schema` where they have none. The shared task keeps neither."""
    if (count := len(body.rows)) > max_rows:
        raise InputError(f"The request has {count:,} rows, over the limit of {max_rows:,}. Send them in parts.")
    for number, row in enumerate(body.rows, 1):
        strict_json(row, f"the request, row {number}: it")  # It must be serialisable for the response.
    defaults = body.model_dump(include={"choices", "reply_schema"}, by_alias=True, exclude_none=True)
    for name in defaults:
        if name not in task.input_columns:
            raise InputError(f"This head's task, `{task.name}`, takes no `{name}`.")
    return with_settings(Table(read_table(body.rows), "the request"), defaults)


async def _while_connected(request: Request, work: Awaitable[Result]) -> Result:
    """The result of `work`, which is cancelled if the client disconnects first."""
    # The body has been read, so the next message can only be the disconnection.
    gone, done = asyncio.ensure_future(request.receive()), asyncio.ensure_future(work)
    try:
        await asyncio.wait([done, gone], return_when=asyncio.FIRST_COMPLETED)
        if not done.done():
            raise ClientDisconnect
        return done.result()
    finally:
        gone.cancel()
        done.cancel()
