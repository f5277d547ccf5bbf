"""OpenAI's routes under `/v1`, and `/answer` and `/score`, which do for a request what the commands do for a file.

Work that grows with a request's text runs on a thread, since every client waits for the event loop.
"""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import TypeVar

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from rapcal_hf import __version__
from rapcal_hf.backends.client import strict_json
from rapcal_hf.core.answer import check_threshold
from rapcal_hf.core.flags import outcome_of
from rapcal_hf.data import Table, read_table
from rapcal_hf.data.scores import with_abstention
from rapcal_hf.errors import InputError
from rapcal_hf.heads.transfer import summary_of
from rapcal_hf.serving import threads
from rapcal_hf.serving.chat_request import adds_text
from rapcal_hf.serving.completions import encoded, for_client, without_verdict
from rapcal_hf.serving.errors import NoModel
from rapcal_hf.serving.schemas import ROW_ERRORS, AnswerRequest, ChatRequest, Health, ScoredRows, ScoreRequest
from rapcal_hf.serving.service import Service
from rapcal_hf.serving.streaming import ChatStream
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.choosing import with_settings
from rapcal_hf.tasks.labelling import with_labels
from rapcal_hf.tasks.unanswered import ready_to_answer

Result = TypeVar("Result")
openai = APIRouter(prefix="/v1", responses={"4XX": {"description": "An `error` in OpenAI's format."}})
own = APIRouter()


@openai.post("/chat/completions")
async def chat_completions(request: Request, body: ChatRequest) -> Response:
    """Each choice gains `confidence`, `spans` and `flags`, and optionally `abstain` and `escalated`."""
    service = Service.of(request)
    chat = await service.reader.read(body, await request.json(), len(await request.body()))
    complete = service.gateway.complete
    if body.stream:
        return ChatStream(chat, lambda on_chunk: _while_connected(request, complete(chat, on_chunk)))
    completion = await _while_connected(request, complete(chat))
    # Frameworks drop the fields that they do not know, but show headers.
    first = completion["choices"][0]
    names = (name for name in ("confidence", "abstain", "escalated") if name in first)
    headers = {f"x-rapcal-{name}": encoded(first[name]).decode() for name in names}
    content = encoded(completion) if chat.is_light else await threads.run(partial(_encoded_in_parts, completion))
    return Response(content, headers=headers, media_type="application/json")


@openai.get("/models")
async def models(request: Request) -> JSONResponse:
    """The model that replies first."""
    return JSONResponse(await Service.of(request).gateway.models())


@own.post("/answer", response_model=ScoredRows, responses=ROW_ERRORS)
async def answer(request: Request, body: AnswerRequest) -> Response:
    """Add `prediction`, `confidence`, `scored_by`, `likelihood`, `flags`, and `correct` where there is gold."""
    return await score(request, body)


@own.post("/score", response_model=ScoredRows, responses=ROW_ERRORS)
async def score(request: Request, body: ScoreRequest) -> Response:
    """Set `confidence` and `scored_by` for each row's `prediction`, wherever that came from."""
    service = Service.of(request)
    check_threshold(body.min_confidence, body.scored_by, service.fingerprint)
    if not body.rows:
        return JSONResponse({"rows": [], "outcomes": []})
    table = await threads.run(partial(_checked_table, service, body))
    table = table.with_rows(await _while_connected(request, service.scoring.score(table)))
    return await threads.run(partial(_recorded_response, service, body, table))


@own.get("/metrics", response_class=Response)
async def prometheus(request: Request) -> Response:
    """Counts, times and confidences, in Prometheus's text format."""
    return Response(generate_latest(Service.of(request).recorder.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@own.get("/summary")
async def summary(request: Request) -> dict[str, object]:
    """What `rapcal adapt` needs to know of the head as a source: its trust in other domains, and its profiles."""
    return {"summary": summary_of(Service.of(request).scorer.head)}


async def health(request: Request) -> Health:
    """Say that the server is up, what it accepts and how busy it is. It needs no key."""
    service = Service.of(request)
    scorer, settings, scoring = service.scorer, service.settings, service.scoring
    return Health(
        status="ok",
        version=__version__,
        fingerprint=service.fingerprint,
        task=scorer.task.name,
        input_columns=list(scorer.task.input_columns),
        default_columns=list(scorer.task.settings),
        multi_turn=not adds_text(scorer.task.prompt),
        reads=scorer.backend.name,
        expects_context=bool(scorer.head.config.readers) and scorer.head.expects_context,
        can_reply=service.gateway.can_reply,
        atc_threshold=scorer.atc_threshold,
        min_confidence=settings.min_confidence,
        max_rows=settings.max_rows,
        max_body_bytes=settings.max_body_bytes,
        queued_rows=scoring.queued_rows,
        finished_rows=scoring.finished_rows,
        finished_batches=scoring.finished_batches,
    )


def _encoded_in_parts(value: object, depth: int = 5) -> bytes:
    """A completion as JSON, a token's logprobs at a time. One call would hold the GIL for all of its megabytes."""
    if depth and isinstance(value, dict):
        members = (encoded(key) + b":" + _encoded_in_parts(member, depth - 1) for key, member in value.items())
        return b"{%b}" % b",".join(members)
    if depth and isinstance(value, list):
        return b"[%b]" % b",".join(_encoded_in_parts(item, depth - 1) for item in value)
    return encoded(value)


def _checked_table(service: Service, body: ScoreRequest) -> Table:
    scorer, task = service.scorer, service.scorer.task
    table = _table_of(body, task, service.settings.max_rows)
    if isinstance(body, AnswerRequest):
        if scorer.reads_a_column:
            raise NoModel(422)
        table = ready_to_answer(table, body.overwrite, task)
        scorer.backend.check(task.shown_rows(table), writing=True)
    else:
        scorer.check(table)
    return table


def _recorded_response(service: Service, body: ScoreRequest, table: Table) -> Response:
    if isinstance(body, AnswerRequest):
        table = with_labels(table, service.scorer.task, service.grader)
    threshold = service.settings.min_confidence if body.min_confidence is None else body.min_confidence
    rows = [with_abstention(row, threshold) for row in table]
    service.recorder.record([without_verdict(row, service.scorer.head) for row in rows])
    content = {"rows": list(map(for_client, rows)), "outcomes": list(map(outcome_of, rows))}
    return Response(encoded(content), media_type="application/json")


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
