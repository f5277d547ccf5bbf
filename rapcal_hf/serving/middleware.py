"""What every request goes through: the key, the limits on its body, error responses and metrics."""

import asyncio
import base64
import secrets
import time

from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rapcal_hf.serving.errors import HttpError, error_response, is_openai_route
from rapcal_hf.serving.metrics import Metrics
from rapcal_hf.serving.settings import ServerSettings

# Any other path is counted as "other", since a client chose it.
_ROUTES = ("/v1/chat/completions", "/v1/models", "/answer", "/score", "/summary", "/health", "/metrics", "/")
# A client that stalls in the middle of its body would otherwise hold up a shutdown for ever.
_BODY_SECONDS = 30


class Guard:
    """ASGI middleware. The key is a bearer token or, so that a browser can ask for it, any user's password."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, metrics: Metrics) -> None:
        self._app, self._key, self._limit, self._metrics = app, settings.api_key, settings.max_body_bytes, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route, status, start = scope["path"] if scope["path"] in _ROUTES else "other", 500, time.perf_counter()

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)  # A stream that fails after its 200 gives another.
            await send(message)

        async def serve(scope: Scope, receive: Receive, _: Send) -> None:
            # The limiter's own `send` would replace our JSON error with plain text.
            await self._serve(Request(scope, receive), send_noting_status)

        try:
            await RequestBodyLimitMiddleware(serve, self._limit)(scope, receive, send)
        finally:
            self._metrics.requests.labels(route, status).inc()
            self._metrics.request_seconds.labels(route).observe(time.perf_counter() - start)

    async def _serve(self, request: Request, send: Send) -> None:
        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        try:
            if request.scope["path"] != "/health" and not self._has_key(request):
                reason = "The API key is missing or wrong. Send the header `Authorization: Bearer KEY`."
                challenge = {"WWW-Authenticate": 'Basic realm="rapcal: the password is the API key"'}
                raise HttpError(401, reason, "invalid_api_key", headers=challenge)
            unread: list[Message] = [{"type": "http.request", "body": await self._body(request)}]
            await self._app(request.scope, replay, send)
        except Exception as error:
            response = await error_response(request, error)
            await response(request.scope, request.receive, send)

    def _has_key(self, request: Request) -> bool:
        if self._key is None:
            return True
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        offered = credentials.strip().encode() if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            try:
                offered = base64.b64decode(credentials).partition(b":")[2]
            except ValueError:
                return False
        return secrets.compare_digest(offered, self._key.encode())

    async def _body(self, request: Request) -> bytes:
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                return await request.body()
        except TimeoutError:
            reason = f"The body did not arrive within {_BODY_SECONDS} seconds."
            raise HttpError(408, reason, "timeout", headers={"Connection": "close"}) from None
        except HTTPException:
            advice = "shorter messages" if is_openai_route(request) else "fewer rows at a time"
            reason = f"The body is over the limit of {self._limit:,} bytes. Send {advice}."
            raise HttpError(413, reason, "request_too_large") from None
