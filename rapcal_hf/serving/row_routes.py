"""`POST /answer` and `POST /score`: for a request, what the commands do for a file."""

import asyncio
import json
from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from rapcal_hf.backends.api import takes_schema
from rapcal_hf.core.answer import check_threshold
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.limits import TOO_DEEP
from rapcal_hf.data.scores import with_abstention
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.questions import with_settings
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.batching import Batcher
from rapcal_hf.serving.connections import while_connected
from rapcal_hf.serving.drafts import for_client
from rapcal_hf.serving.recorder import Recorder
from rapcal_hf.serving.refusals import as_refusal
from rapcal_hf.serving.schemas import AnswerRequest, Refusal, Rows, ScoreRequest
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import with_labels

_REFUSALS: dict[int | str, dict[str, object]] = {
    401: {"model": Refusal, "description": "The server has an API key, and the request does not."},
    413: {"model": Refusal, "description": "The body is too large."},
    422: {"model": Refusal, "description": "The body or a row cannot be used, or `scored_by` is another head."},
    429: {"model": Refusal, "description": "The queue is full. Try again after `Retry-After` seconds."},
}


def row_routes(
    scorer: HeadScorer,
    batcher: Batcher,
    recorder: Recorder,
    to_answer: Callable[[Table, bool], Table],
    max_rows: int,
    min_confidence: float | None,
) -> APIRouter:
    """Rows of both routes can share a batch. `min_confidence` holds for the requests that give none."""
    router, task = APIRouter(), scorer.task
    post = partial(router.post, response_model=Rows, responses=_REFUSALS)
    fingerprint, grader = scorer.head.fingerprint, task.grader_for("default")

    async def rows_for(request: Request, body: ScoreRequest) -> list[Row]:
        check_threshold(body.min_confidence, body.scored_by, fingerprint)
        if not body.rows:
            return []
        table = _with_settings(_table_of(body.rows, max_rows), body, task)
        if isinstance(body, AnswerRequest):
            table = to_answer(table, body.overwrite)
            scorer.backend.check(task.shown_rows(table), writing=True)
        else:
            scorer.check(table)
        table = table.with_rows(await while_connected(request, asyncio.wrap_future(batcher.submit(table))))
        if isinstance(body, AnswerRequest):
            table = await asyncio.to_thread(with_labels, table, task, grader)
        cut = min_confidence if body.min_confidence is None else body.min_confidence
        recorder.record(rows := [with_abstention(row, cut) for row in table])
        return list(map(for_client, rows))

    async def reply(request: Request, body: ScoreRequest) -> JSONResponse:
        try:
            return JSONResponse({"rows": await rows_for(request, body)})
        except Exception as error:
            return as_refusal(error, 422).response(request.url.path)

    @post("/answer")
    async def answer(request: Request, body: AnswerRequest) -> JSONResponse:
        """Add `prediction`, `confidence`, `scored_by`, `likelihood`, `flags`, and `correct` where there is gold."""
        return await reply(request, body)

    @post("/score")
    async def score(request: Request, body: ScoreRequest) -> JSONResponse:
        """Set `confidence` and `scored_by` for each row's `prediction`, wherever that came from."""
        return await reply(request, body)

    return router


def _with_settings(table: Table, body: ScoreRequest, task: Task) -> Table:
    """The request's `choices` or `schema` in each row that has none. The task is shared, and must not keep them."""
    settings = [("choices", body.choices, task.has_options), ("schema", body.reply_schema, takes_schema(task))]
    for name, value, is_taken in settings:
        if value is not None:
            if not is_taken:
                raise InputError(f"This head's task, `{task.name}`, takes no `{name}`.")
            table = with_settings(table, {name: value})
    return table


def _table_of(rows: list[Row], max_rows: int) -> Table:
    if len(rows) > max_rows:
        raise InputError(f"The request has {len(rows):,} rows, over the limit of {max_rows:,}. Send them in parts.")
    for number, row in enumerate(rows, 1):
        try:
            # Python's reader lets through what no reply could carry back.
            json.dumps(row, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise InputError(f"the request, row {number}: it has NaN, an infinity or broken Unicode.") from None
        except RecursionError:
            raise InputError(f"the request, row {number}: it {TOO_DEEP}.") from None
    return Table(read_table(rows), "the request")


async def explain_bad_body(request: Request, error: Exception) -> JSONResponse:
    """One sentence, as for every other refusal. FastAPI's own reply repeats the input, or gives no cause."""
    packing, cause = request.headers.get("content-encoding", "identity"), error.__cause__
    if packing != "identity":
        reason = f"The body is compressed ({packing!a:.40}), and must be plain"
    elif isinstance(cause, json.JSONDecodeError):
        reason = f"JSON decode error: {cause}"
    elif isinstance(cause, UnicodeDecodeError):
        reason = f"The body is not UTF-8: byte {cause.start:,} is {cause.object[cause.start]:#x}"
    elif isinstance(cause, RecursionError):
        reason = f"The body {TOO_DEEP}"
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))!a:.100}: {first['msg']}"
    else:
        reason = f"The body cannot be read: {str(cause).partition(';')[0]}"
    return JSONResponse({"detail": f'{reason}. Send {{"rows": [...]}} with Content-Type: application/json.'}, 422)
