"""Serve a head over HTTP."""

import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Any

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.endpoints import SERVER_KEY_VARIABLE, key_from_environment
from rapcal_hf.backends.local import DEFAULT_BATCH_SIZE, silent
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError, import_extra
from rapcal_hf.grading.rows import grade_rows
from rapcal_hf.scoring.answer import with_abstention
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.serving.limits import Limits
from rapcal_hf.workflows._models import open_head
from rapcal_hf.workflows._unanswered import ready_to_answer, require_answerable

logger = logging.getLogger(__name__)


def serve(
    model: Any,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key_env: str | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    max_body_bytes: int = Limits.max_body_bytes,
    max_rows: int = Limits.max_rows,
    max_queue_rows: int = Limits.max_queue_rows,
    model_options: Mapping[str, Any] | None = None,
    on_ready: Callable[[str, Callable[[], None]], Any] | None = None,
) -> None:
    """Serve `/answer`, `/score`, `/health` and a page until Ctrl-C or SIGTERM, then finish the accepted work.

    Args:
        model: A head, by name or loaded. Nothing else may use a loaded one meanwhile.
        host: The address to listen on. By default only this machine can connect.
        port: 0 takes any free one.
        api_key_env: The environment variable that holds the key; by default `RAPCAL_API_KEY`, if it is set.
        batch_size: How many rows of waiting requests go through the model together.
        max_body_bytes, max_rows, max_queue_rows: Beyond these a request gets HTTP 413, 422 and 429.
        model_options: For `CalibratedCausalLM.from_pretrained`.
        on_ready: Called once requests are accepted, with the server's URL and a function that stops it.
    """
    import_extra("fastapi", "serve")
    uvicorn = import_extra("uvicorn", "serve")
    from rapcal_hf.serving.app import build_app

    limits = Limits(max_body_bytes, max_rows, max_queue_rows)
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, but it is {batch_size}.")
    api_key = key_from_environment(api_key_env, SERVER_KEY_VARIABLE)
    with _bound_socket(host, port) as listener:  # First, so that a taken port does not cost a model's loading.
        address, port = listener.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            logger.warning("Anyone who can reach %s can use this model. Set %s.", address, SERVER_KEY_VARIABLE)
        app = build_app(_HeadService(open_head(model, model_options), batch_size), limits, batch_size, api_key)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none", lifespan="on"))

        def stop(*_: Any) -> None:
            server.should_exit = True

        # After its shutdown uvicorn raises the signal again, which would make a clean stop look like a kill.
        signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, stop) for number in signals}
        try:
            listener.listen()
            if on_ready is not None:
                on_ready(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}", stop)
            server.run([listener])
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _bound_socket(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"Expected --port to be from 0 to 65535, found {port}.")
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        if listener is not None:
            listener.close()
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port.") from None
    return listener


class _HeadService:
    """Does for a request what `answer` and `score` do for a file. Rows of both kinds can share a batch."""

    def __init__(self, model: HeadScorer, batch_size: int) -> None:
        self._model, self._batch_size = model, batch_size
        self.reads, self.atc_threshold = model.backend.name, model.atc_threshold

    def to_answer(self, table: Table, overwrite: bool) -> Table:
        self._model.backend.check(table, writing=True)
        require_answerable(table, overwrite)
        return ready_to_answer(table, overwrite)

    def to_score(self, table: Table) -> Table:
        self._model.check(table)
        return table

    def process(self, table: Table) -> list[Row]:
        return self._model.score_rows(table, silent, Decoding(batch_size=self._batch_size))

    def finish(self, table: Table, min_confidence: float | None, grade: bool) -> list[Row]:
        rows = grade_rows(table) if grade else table
        return [with_abstention(row, min_confidence) for row in rows]
