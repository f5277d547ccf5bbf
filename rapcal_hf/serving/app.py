"""The FastAPI app of `rapcal serve`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from rapcal_hf import __version__
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving import page, routes
from rapcal_hf.serving.errors import error_response
from rapcal_hf.serving.middleware import Guard
from rapcal_hf.serving.recorder import Recorder
from rapcal_hf.serving.service import Service
from rapcal_hf.serving.settings import ServerSettings


def build_app(scorer: HeadScorer, settings: ServerSettings, recorder: Recorder) -> FastAPI:
    """All routes of one head."""
    # The stock documentation pages are off, because they would load their scripts from another site.
    app = FastAPI(title="rapcal", version=__version__, lifespan=_lifespan, docs_url=None, redoc_url=None)
    app.state.service = Service(scorer, settings, recorder)
    app.add_middleware(Guard, settings=settings, metrics=recorder.metrics)
    for kind in (RequestValidationError, HTTPException):  # FastAPI would handle these two before `Guard` does.
        app.add_exception_handler(kind, error_response)
    # `Guard` checks the key; this only tells the schema of it.
    security = [Security(HTTPBearer(auto_error=False))] if settings.api_key else []
    for router in (routes.openai, routes.own, page.router):
        app.include_router(router, dependencies=security)
    app.get("/health")(routes.health)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    async with service.scoring, AsyncExitStack() as stack:
        for client in service.gateway.clients:
            await stack.enter_async_context(client)
        yield
