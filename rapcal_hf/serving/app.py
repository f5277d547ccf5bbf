"""The app of `rapcal serve`: its parts, put together behind their routes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from rapcal_hf import __version__
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.batching import Batcher
from rapcal_hf.serving.chat_request import ChatReader, ChatRequest, prompt_of
from rapcal_hf.serving.chat_response import ChatResponse
from rapcal_hf.serving.gateway import Gateway
from rapcal_hf.serving.guards import Guard
from rapcal_hf.serving.limits import Limits
from rapcal_hf.serving.local_author import LocalAuthor
from rapcal_hf.serving.metrics import Measured, Metrics
from rapcal_hf.serving.recorder import Recorder, RowLog
from rapcal_hf.serving.refusals import Refused
from rapcal_hf.serving.row_routes import explain_bad_body, row_routes
from rapcal_hf.serving.schemas import Health
from rapcal_hf.serving.settings import GatewaySettings
from rapcal_hf.serving.upstream import Upstream
from rapcal_hf.serving.upstream_author import UpstreamAuthor

logger = logging.getLogger(__name__)
_ROUTES = ("/v1/chat/completions", "/v1/models", "/answer", "/score", "/health", "/metrics", "/")
_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


def build_app(
    scorer: HeadScorer,
    to_answer: Callable[[Table, bool], Table],
    limits: Limits,
    batch_size: int,
    api_key: str | None,
    settings: GatewaySettings,
    log: RowLog | None,
) -> FastAPI:
    """All routes of one head.

    Args:
        scorer: Only the batcher's thread runs it.
        to_answer: Checks the rows of `/answer` and, given `overwrite`, clears those that get a new prediction.
        limits: How much is accepted.
        batch_size: How many rows go through the model together.
        api_key: If given, every route but `/health` needs it.
        settings: What becomes of a chat request.
        log: Gets every scored row.
    """
    process = partial(scorer.score_rows, decoding=Decoding(batch_size=batch_size))
    step = partial(scorer.backend.step, batch_size) if isinstance(scorer.backend, LocalBackend) else None
    batcher, metrics = Batcher(process, batch_size, limits.max_queue_rows, step), Metrics()
    recorder, reader = Recorder(metrics, log), _chat_reader(scorer, settings)
    upstream = Upstream(settings.upstream, "upstream", metrics) if settings.upstream else None
    larger = Upstream(settings.larger, "escalation", metrics) if settings.larger else None
    author = UpstreamAuthor(upstream, scorer, batcher, settings.top_logprobs) if upstream else None
    gateway = Gateway(author or LocalAuthor(scorer, batcher), larger, settings.min_confidence, limits, recorder)
    metrics.watch("rapcal_queued_rows", "Rows that wait for the head.", lambda: batcher.queued_rows)
    metrics.watch("rapcal_open_replies", "Chat replies that are under way.", lambda: gateway.open_replies)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for server in filter(None, (upstream, larger)):
                await stack.enter_async_context(server.opened())
            batcher.start()
            yield
            await asyncio.to_thread(batcher.close)

    # The stock documentation pages are off, because they would load their scripts from another site.
    app = FastAPI(title="rapcal", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, api_key=api_key, max_body_bytes=limits.max_body_bytes)
    app.add_middleware(Measured, metrics=metrics, routes=_ROUTES)
    for cause in (RequestValidationError, 400):
        app.add_exception_handler(cause, explain_bad_body)
    for kind in (Refused, HTTPException):
        app.add_exception_handler(kind, _refuse)
    # `Guard` checks the key; this only tells the schema of it.
    security = [Security(HTTPBearer(auto_error=False))] if api_key else []
    app.include_router(_openai_routes(reader, gateway), dependencies=security)
    rows = row_routes(scorer, batcher, recorder, to_answer, limits.max_rows, settings.min_confidence)
    app.include_router(rows, dependencies=security)
    fingerprint, page_text = scorer.head.fingerprint, files(__package__).joinpath("page.html").read_text("utf-8")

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
            min_confidence=settings.min_confidence,
            max_rows=limits.max_rows,
            max_body_bytes=limits.max_body_bytes,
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


def _openai_routes(reader: ChatReader, gateway: Gateway) -> APIRouter:
    router = APIRouter(prefix="/v1")
    # The route reads its own body, to pass on what it does not know and to refuse in OpenAI's way.
    body = {"required": True, "content": {"application/json": {"schema": ChatRequest.model_json_schema()}}}

    @router.post("/chat/completions", openapi_extra={"requestBody": body})
    async def chat_completions(request: Request) -> Response:
        """Each choice gains `confidence`, `spans` and `flags`, and perhaps `abstain` and `escalated`."""
        return ChatResponse(request, reader, gateway)

    @router.get("/models")
    async def models() -> JSONResponse:
        """The model that writes first."""
        return JSONResponse(await gateway.author.models())

    return router


def _chat_reader(scorer: HeadScorer, settings: GatewaySettings) -> ChatReader:
    config = scorer.head.config
    prompt = prompt_of(config, scorer.task, settings.wording)
    if settings.upstream and config.reads == "raw_confidence":
        raise InputError("This head reads `raw_confidence`, and an upstream gives `token_probs`. Fit one on those.")
    if settings.upstream and prompt is None and not (settings.wording or config.training.get("conversations")):
        logger.warning(
            "This head does not know which prompt it learned from, so requests go upstream as they are. If `rapcal "
            "answer --base-url` wrote its rows, add --prompt head; otherwise --prompt client ends this warning."
        )
    return ChatReader(scorer.task, prompt, bool(config.training.get("conversations")))


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        error = Refused(error.status_code, error.detail, headers=error.headers)
    assert isinstance(error, Refused)
    return error.response(request.url.path)
