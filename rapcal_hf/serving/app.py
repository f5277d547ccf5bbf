"""The routes of `rapcal serve`."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any, Protocol

from fastapi import FastAPI, HTTPException, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from rapcal_hf import __version__
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.limits import TOO_DEEP
from rapcal_hf.errors import InputError
from rapcal_hf.serving.batching import Batcher, QueueFull
from rapcal_hf.serving.guards import Guard
from rapcal_hf.serving.limits import Limits
from rapcal_hf.serving.schemas import AnswerRequest, Health, Refusal, Rows, ScoreRequest

logger = logging.getLogger(__name__)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"model": Refusal, "description": "The server has an API key, and the request does not."},
    413: {"model": Refusal, "description": "The body is too large."},
    422: {"model": Refusal, "description": "There are too many rows, or one cannot be used."},
    429: {"model": Refusal, "description": "The queue is full. Try again after `Retry-After` seconds."},
}
_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


class Service(Protocol):
    """The work behind the routes. Only `process` may use the model; any of them may raise `InputError`."""

    reads: str
    atc_threshold: float | None

    def to_answer(self, table: Table, overwrite: bool) -> Table: ...

    def to_score(self, table: Table) -> Table: ...

    def process(self, table: Table) -> list[Row]: ...

    def finish(self, table: Table, min_confidence: float | None, grade: bool) -> list[Row]: ...


def build_app(service: Service, limits: Limits, batch_size: int, api_key: str | None) -> FastAPI:
    batcher = Batcher(lambda table, _: service.process(table), batch_size, limits.max_queue_rows)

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
    route: dict[str, Any] = {"response_model": Rows, "responses": _REFUSALS, "dependencies": security}
    page_text = files(__package__).joinpath("page.html").read_text(encoding="utf-8")

    async def reply(
        request: Request, body: ScoreRequest, prepare: Callable[[Table], Table], grade: bool
    ) -> JSONResponse:
        if not body.rows:
            return JSONResponse({"rows": []})
        try:
            table = prepare(_table_of(body.rows, limits.max_rows))
            table = table.with_rows(await _while_connected(request, batcher.submit(table)))
            return JSONResponse({"rows": await asyncio.to_thread(service.finish, table, body.min_confidence, grade)})
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        except QueueFull as error:
            raise HTTPException(429, str(error), {"Retry-After": "1"}) from None
        except ClientDisconnect:
            raise HTTPException(499, "The client has gone.") from None
        except Exception:
            logger.exception("A request of %d rows failed.", len(body.rows))
            raise HTTPException(500, "The model failed on this request. The server's log has the cause.") from None

    @app.post("/answer", **route)
    async def answer(request: Request, body: AnswerRequest) -> JSONResponse:
        """Add `prediction`, `confidence`, `likelihood` and `flags`, and `correct` where there are gold `answers`."""
        return await reply(request, body, lambda table: service.to_answer(table, body.overwrite), grade=True)

    @app.post("/score", **route)
    async def score(request: Request, body: ScoreRequest) -> JSONResponse:
        """Set `confidence` for each row's `prediction`, wherever that came from."""
        return await reply(request, body, service.to_score, grade=False)

    @app.get("/health")
    async def health() -> Health:
        """Say that the server is up, what it accepts and how busy it is. It needs no key."""
        return Health(
            status="ok",
            version=__version__,
            reads=service.reads,
            atc_threshold=service.atc_threshold,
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
    done, gone = asyncio.wrap_future(work), asyncio.ensure_future(request.receive())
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
