"""Clients that stall or go. uvicorn's own deadline runs only between a reply and the next byte that they send."""

import asyncio
import sys
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from uvicorn.protocols.http.h11_impl import H11Protocol

_TIMEOUT_SECONDS = 10
Result = TypeVar("Result")


async def while_connected(request: Request, work: Awaitable[Result]) -> Result:
    """The result of `work`, which is cancelled if the client goes first."""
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


class TimeoutProtocol(H11Protocol):
    """Closes a connection whose client is late with the headers of its next request, or has stopped reading."""

    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline(self.cycle)

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._set_deadline(self.cycle)
        super().on_response_complete()

    def pause_writing(self) -> None:
        """A stream waits here for its reader, with no end of its own."""
        super().pause_writing()
        self._deadline.cancel()
        self._set_deadline(answered=None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        """Add the parser's reason, such as a malformed chunk of the body."""
        super().send_400_response(f"{msg} {str(sys.exception())!a:.200}")

    def _set_deadline(self, answered: object) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._deadline = self.loop.call_later(_TIMEOUT_SECONDS, self._close_if_stalled, answered, unsent)

    def _close_if_stalled(self, answered: object, unsent_before: int) -> None:
        unsent = self.transport.get_write_buffer_size()
        if 0 < unsent < unsent_before:
            self._set_deadline(answered)
        elif unsent or self.cycle is answered:
            # `close` would wait for ever to send the rest.
            self.transport.abort()
