"""What a request must pass before it is parsed: the key, and the limits on its body."""

import asyncio
import base64
import secrets

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rapcal_hf.serving.refusals import OPENAI_PREFIX, Refused

_OPEN_PATH = "/health"
# A client that stalls in the middle of its body would otherwise hold up a shutdown for ever.
_SECONDS_FOR_BODY = 30


class Guard:
    """ASGI middleware. The key is a bearer token or, so that a browser can ask for it, any user's password."""

    def __init__(self, app: ASGIApp, api_key: str | None, max_body_bytes: int) -> None:
        self._app, self._key, self._max_body_bytes = app, api_key, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            unread = [await self._admitted_body(scope, receive)]
        except Refused as refusal:
            return await refusal.response(scope["path"])(scope, receive, send)

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)

    async def _admitted_body(self, scope: Scope, receive: Receive) -> Message:
        headers = Headers(scope=scope)
        if scope["path"] != _OPEN_PATH and not self._admits(headers.get("authorization", "")):
            reason = "The API key is missing or wrong. Send the header `Authorization: Bearer KEY`."
            challenge = {"WWW-Authenticate": 'Basic realm="rapcal: the password is the API key"'}
            raise Refused(401, reason, "invalid_api_key", headers=challenge)
        try:
            is_too_long = int(headers.get("content-length", 0)) > self._max_body_bytes
            whole = None if is_too_long else await asyncio.wait_for(self._body(receive), _SECONDS_FOR_BODY)
        except TimeoutError:
            reason = f"The body did not arrive within {_SECONDS_FOR_BODY} seconds."
            raise Refused(408, reason, "timeout", headers={"Connection": "close"}) from None
        if whole is None:
            advice = "shorter messages" if scope["path"].startswith(OPENAI_PREFIX) else "fewer rows at a time"
            reason = f"The body is over the limit of {self._max_body_bytes:,} bytes. Send {advice}."
            raise Refused(413, reason, "request_too_large")
        return whole

    def _admits(self, authorization: str) -> bool:
        if self._key is None:
            return True
        scheme, _, credentials = authorization.partition(" ")
        offered = credentials.strip().encode() if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            try:
                offered = base64.b64decode(credentials).partition(b":")[2]
            except ValueError:
                return False
        return secrets.compare_digest(offered, self._key.encode())

    async def _body(self, receive: Receive) -> Message | None:
        """The body as one message, or None once it is over the limit. A chunked one declares no length."""
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._max_body_bytes:
                return None
            if not message.get("more_body"):
                return {"type": "http.request", "body": bytes(body)}
        return message
