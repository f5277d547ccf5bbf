"""The FastAPI app of `rapcal serve`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.resources import files

from fastapi import FastAPI, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from rapcal_hf import __version__
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.core.rows import Advance
from rapcal_hf.data import Row, Table
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.batching import Batcher
from rapcal_hf.serving.chat_request import ChatReader, adds_text
from rapcal_hf.serving.errors import error_response
from rapcal_hf.serving.gateway import Gateway
from rapcal_hf.serving.middleware import Guard
from rapcal_hf.serving.recorder import Recorder
from rapcal_hf.serving.routes import chat_routes, row_routes
from rapcal_hf.serving.schemas import Health
from rapcal_hf.serving.settings import ServerSettings

_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


def build_app(scorer: HeadScorer, settings: ServerSettings, recorder: Recorder) -> FastAPI:
    """All routes of one head. Only the batcher's threads run the `scorer`."""
    batch_size, metrics = settings.batch_size, recorder.metrics
    decoding, has_readers = Decoding(batch_size=batch_size), bool(scorer.head.config.readers)

    def process(rows: Table, advance: Advance) -> list[Row]:
        if not (has_readers and scorer.generates):
            return scorer.score_rows(rows, advance, decoding)
        traces = scorer.traces(rows, decoding, advance)
        return batcher.step_until(batcher.aside(lambda: scorer.score_replies(rows, scorer.replies_of(rows, traces))))

    step = partial(scorer.backend.step, batch_size) if isinstance(scorer.backend, LocalBackend) else None
    batcher = Batcher(process, batch_size, settings.max_queue_rows, step)
    gateway = Gateway(scorer, batcher, recorder, settings)
    metrics.queued_rows.set_function(lambda: batcher.queued_rows)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for client in gateway.clients:
                await stack.enter_async_context(client)
            batcher.start()
            yield
            await asyncio.to_thread(batcher.close)

    # The stock documentation pages are off, because they would load their scripts from another site.
    app = FastAPI(title="rapcal", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, settings=settings, metrics=metrics)
    for kind in (RequestValidationError, HTTPException):  # FastAPI would handle these two before `Guard` does.
        app.add_exception_handler(kind, error_response)
    # `Guard` checks the key; this only tells the schema of it.
    security = [Security(HTTPBearer(auto_error=False))] if settings.api_key else []
    app.include_router(chat_routes(ChatReader(scorer, settings), gateway), dependencies=security)
    app.include_router(row_routes(scorer, batcher, recorder, settings), dependencies=security)
    fingerprint, page_text = scorer.head.fingerprint, files(__package__).joinpath("page.html").read_text("utf-8")

    @app.get("/health")
    async def health() -> Health:
        """Say that the server is up, what it accepts and how busy it is. It needs no key."""
        return Health(
            status="ok",
            version=__version__,
            fingerprint=fingerprint,
            task=scorer.task.name,
            input_columns=list(scorer.task.input_columns),
            multi_turn=not adds_text(scorer.task.prompt),
            reads=scorer.backend.name,
            expects_context=has_readers and scorer.head.expects_context,
            can_reply=gateway.can_reply,
            atc_threshold=scorer.atc_threshold,
            min_confidence=settings.min_confidence,
            max_rows=settings.max_rows,
            max_body_bytes=settings.max_body_bytes,
            queued_rows=batcher.queued_rows,
            finished_rows=batcher.finished_rows,
            finished_batches=batcher.finished_batches,
        )

    @app.get("/metrics", dependencies=security, response_class=Response)
    async def prometheus() -> Response:
        """Counts, times and confidences, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(page_text, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app
