"""The routes of `rapcal serve`."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from rapcal_hf import __version__
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.limits import TOO_DEEP
from rapcal_hf.errors import InputError
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.scoring.answer import check_threshold, with_abstention
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.batching import Batcher, QueueFull
from rapcal_hf.serving.guards import Guard
from rapcal_hf.serving.limits import Limits
from rapcal_hf.serving.schemas import AnswerRequest, Health, Refusal, Rows, ScoreRequest

logger = logging.getLogger(__name__)
_REFUSALS: dict[int | str, dict[str, object]] = {
    401: {"model": Refusal, "description": "The server has an API key, and the request does not."},
    413: {"model": Refusal, "description": "The body is too large."},
    422: {"model": Refusal, "description": "The body or a row cannot be used, or `scored_by` is another head."},
    429: {"model": Refusal, "description": "The queue is full. Try again after `Retry-After` seconds."},
}
_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


def build_app(
    scorer: HeadScorer, to_answer: Callable[[Table, bool], Table], limits: Limits, batch_size: int, api_key: str | None
) -> FastAPI:
    """Does for a request what `answer` and `score` do for a file. Rows of both kinds can share a batch.

    Args:
        scorer: Only the batcher's thread runs it.
        to_answer: Checks the rows of `/answer` and, given `overwrite`, clears those that get a new prediction.
        limits: How much is accepted.
        batch_size: How many rows go through the model together.
        api_key: If given, every route but `/health` needs it.
    """
    process = partial(scorer.score_rows, decoding=Decoding(batch_size=batch_size))
    batcher = Batcher(process, batch_size, limits.max_queue_rows)
    fingerprint, grader = scorer.head.fingerprint, scorer.task.grader_for("default")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        batcher.start()
        yield
        await asyncio.to_thread(batcher.close)

    # The stock documentation pages are off, because they would load their scripts from another site.
    app = FastAPI(title="rapcal", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, api_key=api_key, max_body_bytes=limits.max_body_bytes)
    app.add_exception_handler(RequestValidationError, _explain_bad_body)
    app.add_exception_handler(400, _explain_bad_body)
    # `Guard` checks the key; this only tells the schema of it.
    security = [Security(HTTPBearer(auto_error=False))] if api_key else []
    post = partial(app.post, response_model=Rows, responses=_REFUSALS, dependencies=security)
    page_text = files(__package__).joinpath("page.html").read_text(encoding="utf-8")

    async def reply(request: Request, body: ScoreRequest) -> JSONResponse:
        try:
            check_threshold(body.min_confidence, body.scored_by, fingerprint)
            if not body.rows:
                return JSONResponse({"rows": []})
            table = _table_of(body.rows, limits.max_rows)
            if isinstance(body, AnswerRequest):
                scorer.backend.check(table, writing=True)
                table = to_answer(table, body.overwrite)
            else:
                scorer.check(table)
            table = table.with_rows(await _while_connected(request, batcher.submit(table)))
            rows = await asyncio.to_thread(grade_rows, table, grader) if isinstance(body, AnswerRequest) else table
            return JSONResponse({"rows": [with_abstention(row, body.min_confidence) for row in rows]})
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        except QueueFull as error:
            raise HTTPException(429, str(error), {"Retry-After": "1"}) from None
        except ClientDisconnect:
            raise HTTPException(499, "The client has gone.") from None
        except Exception:
            logger.exception("A request of %d rows failed.", len(body.rows))
            raise HTTPException(500, "The model failed on this request. The server's log has the cause.") from None

    @post("/answer")
    async def answer(request: Request, body: AnswerRequest) -> JSONResponse:
        """Add `prediction`, `confidence`, `scored_by`, `likelihood`, `flags`, and `correct` where there is gold."""
        return await reply(request, body)

    @post("/score")
    async def score(request: Request, body: ScoreRequest) -> JSONResponse:
        """Set `confidence` and `scored_by` for each row's `prediction`, wherever that came from."""
        return await reply(request, body)

    @app.get("/health")
    async def health() -> Health:
        """Say that the server is up, what it accepts and how busy it is. It needs no key."""
        return Health(
            status="ok",
            version=__version__,
            fingerprint=fingerprint,
            task=scorer.task.name,
            reads=scorer.backend.name,
            atc_threshold=scorer.atc_threshold,
            max_rows=limits.max_rows,
            max_body_bytes=limits.max_body_bytes,
            queued_rows=batcher.queued_rows,
            finished_rows=batcher.finished_rows,
            finished_batches=batcher.finished_batches,
        )

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(page_text, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


async def _while_connected(request: Request, work: Future[list[Row]]) -> list[Row]:
    """The result of `work`, which is cancelled if the client goes first."""
    # The body has been read, so the next message can only be the disconnection.
    gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    done = asyncio.wrap_future(work)
    try:
        await asyncio.wait([done, gone], return_when=asyncio.FIRST_COMPLETED)
        if not done.done():
            raise ClientDisconnect
        return done.result()
    finally:
        gone.cancel()
        done.cancel()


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


async def _explain_bad_body(request: Request, error: Exception) -> JSONResponse:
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
