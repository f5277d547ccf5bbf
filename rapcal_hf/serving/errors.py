"""Error responses, in the shape that each route's clients expect."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from rapcal_hf.data.limits import TOO_DEEP
from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)
# A chat client knows nothing of the row that its request becomes.
_PLACE = re.compile(r"\Athe (?:data|request), row \d+: ")
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


@dataclass(eq=False)
class HttpError(Exception):
    """Ends a request with this HTTP status.

    Attributes:
        message: The cause, and the remedy if there is one. The client reads it, so it holds no key and no address.
        code: OpenAI's short name for the cause.
        param: The field at fault.
    """

    status: int
    message: str
    code: str | None = None
    param: str | None = None
    headers: Mapping[str, str] | None = None


class QueueFull(HttpError):
    """The request was not accepted, and may be sent again."""

    def __init__(self, message: str) -> None:
        super().__init__(429, message, "rate_limit_exceeded", headers={"Retry-After": "1"})


class NoModel(HttpError):
    """A reply was asked of a head that can only score."""

    def __init__(self, status: int = 400) -> None:
        message = (
            "This head has no backbone to answer with. POST rows that have their `prediction` to /score, or start the "
            "server with --upstream URL and use /v1/chat/completions."
        )
        super().__init__(status, message, "no_model")


def is_openai_route(request: Request) -> bool:
    return request.scope["path"].startswith("/v1/")


async def error_response(request: Request, cause: Exception) -> JSONResponse:
    """OpenAI's `error` under `/v1`, and elsewhere a `detail`."""
    error = _as_http_error(request, cause)
    if not is_openai_route(request):
        return JSONResponse({"detail": error.message}, error.status, error.headers)
    kind = _TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    fields = {"message": _PLACE.sub("", error.message), "type": kind, "param": error.param, "code": error.code}
    return JSONResponse({"error": fields}, error.status, error.headers)


def _as_http_error(request: Request, error: Exception) -> HttpError:
    """The details of an unexpected error go only to the server's log."""
    bad_input, field = (400, "messages") if is_openai_route(request) else (422, "rows")
    match error:
        case HttpError():
            return error
        case InputError():
            return HttpError(bad_input, str(error))
        case RequestValidationError() | HTTPException(status_code=400):
            reason, param = _fault_in_body(request, error)
            message = f'{reason}. Send {{"{field}": [...]}} with Content-Type: application/json.'
            return HttpError(bad_input, message, "invalid_value" if param else "invalid_json", param)
        case HTTPException():
            return HttpError(error.status_code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return HttpError(499, "The client has disconnected.")
    logger.error("A request failed.", exc_info=error)
    return HttpError(500, "The model failed on this request. The server's log has the cause.")


def _fault_in_body(request: Request, error: Exception) -> tuple[str, str | None]:
    """The reason, and the field at fault. FastAPI's own response repeats the input, or gives no cause."""
    if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
        return f"The body is compressed ({encoding!a:.40}), and must be plain", None
    match cause := error.__cause__:
        case json.JSONDecodeError():
            return f"The body is not JSON: {cause}", None
        case UnicodeDecodeError():
            return f"The body is not UTF-8: byte {cause.start:,} is {cause.object[cause.start]:#x}", None
        case RecursionError():
            return f"The body {TOO_DEEP}", None
    if not isinstance(error, RequestValidationError):
        return f"The body cannot be read: {str(cause).partition(';')[0]}", None
    fault = error.errors()[0]
    place = [ascii(str(part))[1:-1][:100] for part in fault["loc"][1:]]
    return (f"`{'.'.join(place)}`: {fault['msg']}", place[0]) if place else ("The body must be a JSON object", None)
