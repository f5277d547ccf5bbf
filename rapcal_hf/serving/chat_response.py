"""The HTTP side of `POST /v1/chat/completions`: one JSON body, or server-sent events."""

import pydantic_core
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rapcal_hf.serving.chat_request import Chat, ChatReader, Json
from rapcal_hf.serving.chunks import Relay, closing_chunks, message_chunks
from rapcal_hf.serving.connections import while_connected
from rapcal_hf.serving.gateway import Gateway
from rapcal_hf.serving.refusals import Refused, as_refusal

# The last one keeps nginx from holding a stream back.
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class ChatResponse(Response):
    """Does the work of a request while it responds. Until a stream's first chunk, an error still has its status."""

    def __init__(self, request: Request, reader: ChatReader, gateway: Gateway) -> None:
        super().__init__()
        self._request, self._reader, self._gateway = request, reader, gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        events = _Events(send)
        try:
            chat = await self._read()
            relay = events.relay_for(chat) if chat.request.stream else None
            completion = await while_connected(self._request, self._gateway.complete(chat, relay))
            if relay is None:
                return await _whole(completion)(scope, receive, send)
            for chunk in () if events.has_begun else message_chunks(completion):
                await relay(chunk)
            include_usage = bool((chat.request.stream_options or {}).get("include_usage"))
            for chunk in closing_chunks(completion, include_usage=include_usage):
                await relay(chunk)
            await events.end(b"[DONE]")
        except Exception as error:
            refusal = as_refusal(error, 400)
            if events.has_begun:
                await events.end(_encoded(refusal.body(scope["path"])))
            else:
                await refusal.response(scope["path"])(scope, receive, send)

    async def _read(self) -> Chat:
        # Any web page can make a browser post the other types, and so spend the upstream's key.
        if self._request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refused(400, "Send the body with Content-Type: application/json.", "invalid_json")
        return self._reader.read(await self._request.body())


class _Events:
    """A stream of server-sent events, whose headers go with the first."""

    def __init__(self, send: Send) -> None:
        self._send, self.has_begun = send, False

    def relay_for(self, chat: Chat) -> Relay:
        return lambda chunk: self._event(_encoded({**chunk, "id": chat.id}), is_last=False)

    async def end(self, data: bytes) -> None:
        await self._event(data, is_last=True)

    async def _event(self, data: bytes, is_last: bool) -> None:
        if not self.has_begun:
            self.has_begun = True
            headers = [(name.encode(), value.encode()) for name, value in _STREAM_HEADERS.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": b"data: %b\n\n" % data, "more_body": not is_last})


def _whole(completion: Json) -> Response:
    """Frameworks drop the fields that they do not know, but show headers. These are the first choice's."""
    first = completion["choices"][0]
    names = (name for name in ("confidence", "abstain", "escalated") if name in first)
    headers = {f"x-rapcal-{name}": _encoded(first[name]).decode() for name in names}
    return Response(_encoded(completion), headers=headers, media_type="application/json")


def _encoded(value: object) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="null")
