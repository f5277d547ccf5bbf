"""A server on loopback whose replies a test scripts, and replies in the shapes of OpenAI-compatible servers."""

import json
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = object()


def token(text, probability=0.5, **changes):
    return {"token": text, "bytes": list(text.encode()), "logprob": math.log(probability), **changes}


def chat_reply(content, tokens=None, finish_reason="stop", **message):
    """By default the content is one token of probability 0.5."""
    logprobs = {"content": [token(content)] if tokens is None else tokens}
    return {
        "choices": [{"message": {"content": content, **message}, "logprobs": logprobs, "finish_reason": finish_reason}]
    }


def failure(status, message="no"):
    return status, {"error": {"message": message}}


def question_of(body):
    return body["messages"][-1]["content"].removeprefix("Question: ")


@contextmanager
def mock_server(respond):
    """`respond(body)` gives a reply, `(status, reply)` or `HANG_UP`. The server has `url` and `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
            if len(sent) < length:
                return  # A run that stops cancels its requests, some between their headers and their body.
            body = json.loads(sent or "null")
            server.requests.append({"path": self.path, "key": self.headers.get("Authorization"), "body": body})
            outcome = respond(body)
            if outcome is HANG_UP:
                return
            status, reply = outcome if isinstance(outcome, tuple) else (200, outcome)
            payload = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(payload)))
                self.send_header("retry-after-ms", "1")
                self.end_headers()
                self.wfile.write(payload)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
