"""The one HTTP client, under `answer --base-url`, API teachers, served sources and the gateway.

It uses aiohttp because the gateway pays for every request, and httpx takes several times the CPU.
"""

import asyncio
import json
import math
import random
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Self, TypeAlias
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import pydantic_core
from aiohttp.http_exceptions import HttpProcessingError
from anyio.from_thread import BlockingPortal, start_blocking_portal

from rapcal_hf.backends.endpoints import Endpoint, FailureKind, ServerError, is_url, quotable
from rapcal_hf.data.completions import Completion, Json, StreamedCompletion
from rapcal_hf.data.limits import TOO_DEEP
from rapcal_hf.data.table import without_columns
from rapcal_hf.errors import InputError

# Receives each chunk of a stream.
OnChunk: TypeAlias = Callable[[Json], Awaitable[None]]
_MAX_REPLY_BYTES = 128 * 2**20
_CONNECT_SECONDS = 10
# Many servers close an idle connection after five seconds, and a request sent on it at that moment is lost.
_KEEPALIVE_SECONDS = 4
_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS, _MAX_WAIT_SECONDS = 0.5, 8, 120


class Client:
    """An async context manager that sends JSON to one server, follows no redirect and keeps no cookie.

    Every failed request raises `ServerError`.

    Args:
        endpoint: The server, and the key to send it.
        max_retries: The number of retries after a transient error.
        queue_seconds: For this long, retries after HTTP 429 do not count.
        use_proxy: Whether to honour `HTTPS_PROXY` and the like.
    """

    def __init__(
        self, endpoint: Endpoint, *, max_retries: int = 0, queue_seconds: float = 0, use_proxy: bool = True
    ) -> None:
        self.endpoint, self._max_retries, self._queue_seconds = endpoint, max_retries, queue_seconds
        self._proxy = _proxy_for(endpoint.url) if use_proxy else None
        self._ssl = _ssl_context() if urlsplit(endpoint.url).scheme == "https" else None

    async def __aenter__(self) -> Self:
        key = self.endpoint.key
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS, ssl=self._ssl or True),
            headers={"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
            read_bufsize=2**22,  # It also bounds one line of a stream.
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @contextmanager
    def in_background(self) -> Iterator[BlockingPortal]:
        """Open the client for synchronous code, on an event loop of its own. An exception cancels its requests."""
        with start_blocking_portal(name="rapcal-api") as portal, portal.wrap_async_context_manager(self):
            yield portal

    async def complete(self, body: Json, on_chunk: OnChunk | None = None, *, optional_logprobs: bool = False) -> Json:
        """A chat completion or, if the body has no `messages`, a plain one.

        Args:
            body: The request. It is streamed only with `on_chunk`.
            on_chunk: Gets what `StreamedCompletion.add` passes on.
            optional_logprobs: Whether to ask again without logprobs if the server rejects them.
        """
        if on_chunk is None:
            body = without_columns(body, ("stream", "stream_options"))
        is_chat = "messages" in body
        try:
            completion = await self.request("/chat/completions" if is_chat else "/completions", body, on_chunk)
        except ServerError as error:
            if not (optional_logprobs and body.get("logprobs") and error.rejects_logprobs):
                raise
            if on_chunk is not None and body.get("tools"):  # llama.cpp gives them with tools, but not in a stream.
                return await self.complete(body, optional_logprobs=True)
            return await self.complete(without_columns(body, ("logprobs", "top_logprobs")), on_chunk)
        try:
            choices = Completion.parse_choices(completion)
        except InputError:
            choices = []
        if not choices or (is_chat and not all("message" in choice for choice in completion["choices"])):
            raise self._invalid_reply()
        return completion

    async def request(self, path: str, body: Json | None = None, on_chunk: OnChunk | None = None) -> Json:
        """POST the body, or GET without one. Retries wait as the server asks, or else back off exponentially."""
        data = None if body is None else strict_json(body, "The request")
        retries, backoff, queue_deadline = 0, _FIRST_BACKOFF_SECONDS, time.monotonic() + self._queue_seconds
        while True:
            try:
                return await self._send(path, data, on_chunk)
            except ServerError as error:
                if error.status != 429 or time.monotonic() >= queue_deadline:
                    retries += 1
                if retries > self._max_retries or not error.is_transient:
                    raise
                await asyncio.sleep(min(error.retry_after or backoff * random.uniform(0.75, 1), _MAX_WAIT_SECONDS))
                backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)

    async def _send(self, path: str, data: bytes | None, on_chunk: OnChunk | None) -> Json:
        method, url, seconds = "GET" if data is None else "POST", self.endpoint.url + path, self.endpoint.timeout
        timeout = aiohttp.ClientTimeout(
            total=None if on_chunk else seconds, sock_connect=min(seconds, _CONNECT_SECONDS), sock_read=seconds
        )
        try:
            async with self._session.request(method, url, data=data, timeout=timeout, allow_redirects=False) as reply:
                if reply.status != 200:
                    raise self._status_error(reply, await self._read(reply))
                if on_chunk is not None and reply.content_type == "text/event-stream":
                    return await self._read_stream(reply, on_chunk)
                return self._checked(_parsed(await self._read(reply)))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise self._error("unreachable", "cannot be reached", error) from None
        except aiohttp.ClientHttpProxyError as error:  # Its text has the proxy's password.
            raise self._error("unreachable", "cannot be reached", f"the proxy replied HTTP {error.status}") from None
        except TimeoutError:
            raise self._error("timeout", f"did not reply within {seconds:g} seconds") from None
        except (aiohttp.ClientError, HttpProcessingError) as error:  # Their text may quote the request's headers.
            raise self._error("broken_off", "broke off its reply", type(error).__name__) from None

    async def _read(self, reply: aiohttp.ClientResponse) -> bytearray:
        content = bytearray()
        async for part in reply.content.iter_any():
            self._check_size(reply)
            content += part
        return content

    async def _read_stream(self, reply: aiohttp.ClientResponse, on_chunk: OnChunk) -> Json:
        stream = StreamedCompletion()
        async for line in reply.content:
            self._check_size(reply)
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                try:
                    chunk = stream.add(self._checked(_parsed(data)))
                except (AttributeError, LookupError, TypeError, ValueError):
                    raise self._invalid_reply() from None
                if chunk is not None:
                    await on_chunk(chunk)
        if not stream.is_finished:
            raise self._error("broken_off", "broke off its reply")
        return stream.completion()

    def _check_size(self, reply: aiohttp.ClientResponse) -> None:
        if reply.content.total_bytes > _MAX_REPLY_BYTES:
            raise self._error("invalid_reply", f"sent over {_MAX_REPLY_BYTES // 2**20} MiB")

    def _checked(self, found: object) -> Json:
        if not isinstance(found, dict):
            raise self._invalid_reply()
        if found.get("error"):
            raise self._error("error", "failed", _error_in(found).get("message"))
        return found

    def _status_error(self, reply: aiohttp.ClientResponse, content: bytearray) -> ServerError:
        key, status = self.endpoint.key, reply.status
        text = content.decode(errors="replace") if reply.content_type == "text/plain" else None
        found = _error_in(_parsed(content)) or {"message": text}
        code, param = (quotable(found[name], key) if found.get(name) else None for name in ("code", "param"))
        error = self._error("error", f"replied HTTP {status}", found.get("message"))
        error = replace(error, status=status, code=code, param=param, retry_after=_retry_after(reply.headers))
        if status in (401, 403) and not error.rejects_logprobs:  # Its message may hold part of the key.
            summary = f"{'rejected the' if key else 'needs an'} API key (HTTP {status})"
            return ServerError(self.endpoint.url, "key_refused", summary, status=status)
        return error

    def _invalid_reply(self) -> ServerError:
        return self._error("invalid_reply", "did not reply in OpenAI's format")

    def _error(self, kind: FailureKind, summary: str, detail: object = None) -> ServerError:
        return ServerError(self.endpoint.url, kind, summary, quotable(detail or "", self.endpoint.key))


def strict_json(value: object, subject: str) -> bytes:
    """Strict JSON in UTF-8. Python's parser accepts values that this rejects, with an error about `subject`."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str).encode()
    except ValueError:
        raise InputError(f"{subject} has NaN, an infinity or broken Unicode.") from None
    except RecursionError:
        raise InputError(f"{subject} {TOO_DEEP}.") from None


def _parsed(content: bytes | bytearray) -> object:
    """The JSON value, or None. `json` is slower, but accepts the lone surrogates that some servers send as tokens."""
    try:
        return pydantic_core.from_json(content)
    except ValueError:
        with suppress(ValueError, RecursionError):
            return json.loads(content)
    return None


def _error_in(body: object) -> Json:
    """The error in a body, in any of the shapes of OpenAI, vLLM, TGI and FastAPI."""
    match body:
        case {"error": dict(error)} | dict({"message": _} as error):
            return error
        case {"error": message} | {"detail": message}:
            return {"message": message}
    return {}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("Retry-After-Ms", 0.001), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            if 0 < (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    return None


def _ssl_context() -> ssl.SSLContext:
    """Trusts what OpenAI's SDK does: `SSL_CERT_FILE`, or the system's store, which Python alone misses on macOS."""
    try:
        context = httpx2.create_ssl_context()
    except OSError as error:
        raise InputError(f"Cannot read the certificates in SSL_CERT_FILE: {error.strerror}.") from None
    context.load_default_certs()  # A gateway may need a private CA for one server, and a public one for the other.
    return context


def _proxy_for(url: str) -> str | None:
    """aiohttp's own `trust_env` would also send the passwords in ~/.netrc."""
    parts, proxies = urlsplit(url), getproxies()
    if not (proxy := proxies.get(parts.scheme) or proxies.get("all")) or proxy_bypass(parts.netloc):
        return None
    if "://" in proxy and not is_url(proxy):
        raise InputError(
            f"Only HTTP proxies are supported. Set one in HTTPS_PROXY, or add {parts.hostname} to NO_PROXY."
        )
    return proxy if is_url(proxy) else f"http://{proxy}"
