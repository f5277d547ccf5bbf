"""Why a request is not served, in the shape that its route's clients expect."""

import logging
import re
from collections.abc import Mapping

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)
OPENAI_PREFIX = "/v1/"
# A chat request becomes a row, which its client has never heard of.
_PLACE = re.compile(r"\Athe (?:data|request), row \d+: ")
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class Refused(Exception):
    """A request ends with this HTTP status. The client reads the message, so it holds no key and no address.

    Args:
        status: The HTTP status.
        message: The cause, and the remedy if the client has one.
        code: OpenAI's short name for the cause.
        param: The field at fault.
        headers: More headers for the response.
    """

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.headers = status, code, param, headers

    def body(self, path: str) -> dict[str, object]:
        """OpenAI's `error` under `/v1`, and elsewhere a `detail`.

        >>> Refused(413, "Too large.").body("/score")
        {'detail': 'Too large.'}
        """
        if not path.startswith(OPENAI_PREFIX):
            return {"detail": str(self)}
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        message = _PLACE.sub("", str(self))
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}

    def response(self, path: str) -> JSONResponse:
        return JSONResponse(self.body(path), self.status, self.headers)


class QueueFull(Refused):
    """The request was not accepted, and may be sent again."""

    def __init__(self, message: str) -> None:
        super().__init__(429, message, "rate_limit_exceeded", headers={"Retry-After": "1"})


def as_refusal(error: Exception, status_of_bad_input: int) -> Refused:
    """What a client is told of an error. An unforeseen one goes to the server's log alone."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, InputError):
        return Refused(status_of_bad_input, str(error))
    if isinstance(error, ClientDisconnect):
        return Refused(499, "The client has gone.")
    logger.error("A request failed.", exc_info=error)
    return Refused(500, "The model failed on this request. The server's log has the cause.")
