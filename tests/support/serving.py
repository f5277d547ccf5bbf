"""`rapcal serve` in a thread, and rows such as an API gives."""

import random
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def served(model, **settings):
    """Yields the server's `url`, and `stop`, which begins its shutdown."""
    from rapcal_hf.workflows import serve

    ready = Future()

    def run():
        try:
            serve(model, port=0, on_ready=lambda *both: ready.set_result(both), **settings)
        except Exception as error:
            ready.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    url, stop = ready.result(120)
    try:
        yield SimpleNamespace(url=url, stop=stop)
    finally:
        stop()
        thread.join(60)
        assert not thread.is_alive()


@contextmanager
def deaf_url():
    """The address of a port that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def api_rows(count, seed=0, power=1):
    """Labelled rows with `token_probs`. A row is right with the chance of its lowest one, to this power."""
    draw, rows = random.Random(seed), []
    for index in range(count):
        probabilities = [draw.uniform(0.02, 1)] + [draw.uniform(0.9, 1) for _ in range(draw.randint(0, 3))]
        row = {"question": f"q{seed}-{index}?", "prediction": f"a{index}", "token_probs": probabilities}
        rows.append({**row, "correct": draw.random() < min(probabilities) ** power})
    return rows
