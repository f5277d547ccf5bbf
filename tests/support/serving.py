"""`rapcal serve` in a thread, and rows such as an API gives."""

import random
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import requests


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


def client_of(server, key="the-clients-key"):
    from openai import OpenAI

    return OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=60)


def said(*texts):
    """A conversation that the user begins."""
    return [{"role": "assistant" if turn % 2 else "user", "content": text} for turn, text in enumerate(texts)]


def metric(server, name):
    """The value of the sample whose line begins so."""
    lines = requests.get(f"{server.url}/metrics", timeout=60).text.splitlines()
    return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(name)), None)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("It never happened.")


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
