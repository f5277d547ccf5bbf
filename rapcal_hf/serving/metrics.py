"""What `GET /metrics` tells Prometheus. No label holds text that a client chose."""

import time
from collections.abc import Callable, Container

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rapcal_hf.data import Row

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_TENTHS = [tenths / 10 for tenths in range(1, 11)]


class Metrics:
    """The metrics of one server, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("rapcal_requests", "Finished requests.", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "rapcal_request_seconds",
            "From a request to its last byte.",
            ["route"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.upstream_seconds = Histogram(
            "rapcal_upstream_seconds",
            "Of that, the wait for a server.",
            ["server"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.upstream_failures = Counter(
            "rapcal_upstream_failures", "Failed requests to a server.", ["server", "cause"], registry=registry
        )
        self.unlogged_rows = Counter("rapcal_unlogged_rows", "Rows that the log could not take.", registry=registry)
        self._replies = Counter("rapcal_replies", "What became of the first replies.", ["outcome"], registry=registry)
        self._confidence = Histogram("rapcal_confidence", "Of the first replies.", registry=registry, buckets=_TENTHS)
        for outcome in ("answered", "abstained", "escalated"):
            self._replies.labels(outcome)
        self._unscored = Counter("rapcal_unscored_replies", "First replies with no confidence.", registry=registry)

    def watch(self, name: str, description: str, read: Callable[[], float]) -> None:
        """Add a gauge that is read at each scrape."""
        Gauge(name, description, registry=self.registry).set_function(read)

    def count_reply(self, row: Row) -> None:
        outcome = "escalated" if row.get("escalated") else "abstained" if row.get("abstain") else "answered"
        self._replies.labels(outcome).inc()
        if row.get("confidence") is None:
            self._unscored.inc()
        else:
            self._confidence.observe(row["confidence"])


class Measured:
    """ASGI middleware that counts and times requests. Paths that are not among `routes` count as one."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Container[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route, status, start = scope["path"] if scope["path"] in self._routes else "other", 500, time.perf_counter()

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            self._metrics.requests.labels(route, status).inc()
            self._metrics.request_seconds.labels(route).observe(time.perf_counter() - start)
