"""The asynchronous client of an OpenAI-compatible server that the gateway stands in front of."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import pydantic_core
from aiohttp.http_exceptions import HttpProcessingError

from rapcal_hf.backends.endpoints import quotable
from rapcal_hf.serving.chat_request import Json
from rapcal_hf.serving.chunks import Assembly, Relay
from rapcal_hf.serving.metrics import Metrics
from rapcal_hf.serving.refusals import Refused
from rapcal_hf.serving.settings import Endpoint

logger = logging.getLogger(__name__)
_MOST_BYTES = 128 * 2**20
_SECONDS_TO_CONNECT = 10
# Many servers close an idle connection after five seconds, and a request sent on it at that moment is lost.
_IDLE_SECONDS = 4
# The request is at fault, or may be sent again later. The client gets these as they are.
_CLIENT_FAULTS = (400, 404, 413, 422, 429)


class Upstream:
    """One server at a fixed address. It gets the gateway's key, and no header of a client's.

    Every failure is a `Refused`. None is tried again: clients do that, and a reply may have been paid for.

    Args:
        endpoint: Where it is.
        role: What messages and metrics call it.
        metrics: Counts its failures and times its replies.
    """

    _session: aiohttp.ClientSession

    def __init__(self, endpoint: Endpoint, role: str, metrics: Metrics) -> None:
        self.model, self._endpoint, self._role, self._metrics = endpoint.model, endpoint, role, metrics
        self._last_failure = ""

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Keep connections open while the server runs."""
        key = self._endpoint.key
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            headers={"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**22,  # It also bounds one line of a stream.
        ) as self._session:
            yield

    async def models(self) -> Json:
        async with self._request("GET", "/models") as response:
            return self._object(await self._read(response))

    async def complete(self, body: Json, relay: Relay | None = None) -> Json:
        """The whole completion. With a `relay` it is streamed, and that gets each chunk that ends no choice."""
        body = {**body, **({"model": self.model} if self.model else {})}
        if relay is None:
            body = {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
        async with self._request("POST", "/chat/completions", body, streams=relay is not None) as response:
            if relay is not None and response.content_type == "text/event-stream":
                completion = await self._assemble(response, relay)
            else:
                completion = self._object(await self._read(response))
            choices = completion.get("choices")
            if not (choices and isinstance(choices, list) and all(map(_has_message, choices))):
                raise self.not_a_completion()
        return completion

    def not_a_completion(self) -> Refused:
        return self._failure(502, "invalid_reply", "did not reply in OpenAI's format")

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Json | None = None, *, streams: bool = False
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url, seconds = self._endpoint.url + path, self._endpoint.timeout
        timeout = aiohttp.ClientTimeout(
            total=None if streams else seconds, sock_connect=min(seconds, _SECONDS_TO_CONNECT), sock_read=seconds
        )
        data = None if body is None else pydantic_core.to_json(body)
        try:
            with self._metrics.upstream_seconds.labels(self._role).time():
                async with self._session.request(
                    method, url, data=data, timeout=timeout, allow_redirects=False
                ) as got:
                    if got.status != 200:
                        raise self._refusal(got, await self._read(got))
                    yield got
        except TimeoutError:
            raise self._failure(504, "timeout", f"did not reply within {seconds:g} seconds") from None
        except aiohttp.ClientConnectorError as error:
            raise self._failure(502, "unreachable", "cannot be reached", error) from None
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise self._failure(502, "broken_off", "broke off its reply", type(error).__name__) from None
        self._last_failure = ""

    async def _read(self, response: aiohttp.ClientResponse) -> bytearray:
        content = bytearray()
        async for part in response.content.iter_any():
            content += part
            self._check_size(response)
        return content

    async def _assemble(self, response: aiohttp.ClientResponse, relay: Relay) -> Json:
        assembly = Assembly()
        async for line in response.content:
            self._check_size(response)
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                try:
                    chunk = assembly.add(self._object(data))
                except (AttributeError, LookupError, TypeError):
                    raise self.not_a_completion() from None
                if chunk is not None:
                    await relay(chunk)
        if not assembly.is_finished:
            raise self._failure(502, "broken_off", "broke off its reply")
        return assembly.completion()

    def _check_size(self, response: aiohttp.ClientResponse) -> None:
        if response.content.total_bytes > _MOST_BYTES:
            raise self._failure(502, "invalid_reply", f"sent over {_MOST_BYTES // 2**20} MiB")

    def _object(self, data: bytes | bytearray) -> Json:
        try:
            found = pydantic_core.from_json(data)
        except ValueError:
            found = None
        if not isinstance(found, dict):
            raise self.not_a_completion()
        if found.get("error"):
            raise self._failure(502, "error", f"failed: {self._quoted(_error_in(data).get('message'))}")
        return found

    def _refusal(self, response: aiohttp.ClientResponse, content: bytearray) -> Refused:
        status, error = response.status, _error_in(content)
        if status == 403 and "logprobs" in str(error.get("message")):  # As OpenAI does for a reasoning model.
            status = 400
        if status in (401, 403):  # Its own words may hold a part of the key.
            return self._failure(502, "key_refused", f"refused the gateway's key with HTTP {status}")
        what = f"replied HTTP {response.status}" + (
            f": {self._quoted(error['message'])}" if error.get("message") else ""
        )
        if status not in _CLIENT_FAULTS:
            return self._failure(502, "error", what)
        self._metrics.upstream_failures.labels(self._role, f"http_{status}").inc()
        code, param = (self._quoted(error[name]) if error.get(name) else None for name in ("code", "param"))
        wait = response.headers.get("Retry-After", "")
        headers = {"Retry-After": wait} if wait.isascii() and wait.isdigit() else None
        return Refused(status, f"The {self._role} server {what}.", code, param=param, headers=headers)

    def _failure(self, status: int, cause: str, what: str, detail: object = "") -> Refused:
        """The operator is told once of a run of like failures."""
        self._metrics.upstream_failures.labels(self._role, cause).inc()
        if cause != self._last_failure:
            # A server's own words may quote a user's, so they go to that user alone.
            logger.warning("%s %s. %s", self._endpoint.url, what.partition(":")[0], self._quoted(detail))
        self._last_failure = cause
        return Refused(status, f"The {self._role} server {what}.", f"upstream_{cause}")

    def _quoted(self, words: object) -> str:
        return quotable(words, self._endpoint.key)


def _has_message(choice: object) -> bool:
    return isinstance(choice, dict) and isinstance(choice.get("message"), dict)


def _error_in(content: bytes | bytearray) -> Json:
    """The error in a body, in any of the shapes of OpenAI, vLLM, TGI and FastAPI."""
    try:
        found = pydantic_core.from_json(content)
    except ValueError:
        return {}
    match found:
        case {"error": dict(error)} | ({"message": _} as error):
            return error
        case {"error": message} | {"detail": message}:
            return {"message": message}
    return {}
