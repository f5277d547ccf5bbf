"""Listening on a port, and running an app there until it is told to stop."""

import signal
import socket
import threading
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from rapcal_hf.errors import InputError
from rapcal_hf.serving.connections import TimeoutProtocol


def bound_socket(host: str, port: int) -> socket.socket:
    """Take the port, but refuse connections until `run` listens."""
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


def run(app: ASGIApp, listener: socket.socket, on_ready: Callable[[str, Callable[[], None]], object] | None) -> None:
    """Serve until Ctrl-C, SIGTERM, or a call of the function that `on_ready` gets beside the server's URL."""
    config = uvicorn.Config(app, http=TimeoutProtocol, ws="none", lifespan="on", log_config=None, access_log=False)
    server = uvicorn.Server(config)

    def stop(*_: object) -> None:
        server.should_exit = True

    # After its shutdown uvicorn raises the signal again, which would make a clean stop look like a kill.
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, stop) for number in signals}
    try:
        listener.listen()
        if on_ready is not None:
            address, port = listener.getsockname()[:2]
            on_ready(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}", stop)
        server.run([listener])
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
