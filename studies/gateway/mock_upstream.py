"""A chat server on loopback that does no work: `python mock_upstream.py PORT TOKENS SECONDS`.

It is run as a file, so that it starts at once. Each reply has TOKENS tokens, and takes SECONDS.
"""

import asyncio
import json
import math
import random
import socket
import sys
from functools import cache

from aiohttp import web

_WORDS = ("the", "river", "rises", "in", "northern", "hills", "and", "meets", "a", "lake", "near", "town")
_SENTENCE_TOKENS = 16


def completion(tokens: int, listed: int, seed: int = 0) -> dict[str, object]:
    """A reply in sentences, with `listed` alternatives for each token."""
    entries = _entries(tokens, listed, seed)
    message = {"role": "assistant", "content": "".join(str(entry["token"]) for entry in entries)}
    logprobs = {"content": entries} if listed else None
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}
    return {"object": "chat.completion", "model": "mock", "choices": [choice]}


def _entries(tokens: int, listed: int, seed: int) -> list[dict[str, object]]:
    def entry(text: str, probability: float) -> dict[str, object]:
        return {"token": text, "logprob": math.log(probability), "bytes": list(text.encode())}

    draw, entries = random.Random(seed), []
    for position in range(tokens):
        word, place, probability = draw.choice(_WORDS), position % _SENTENCE_TOKENS, draw.uniform(0.5, 0.99)
        space = " " if position else ""
        text = "." if place == _SENTENCE_TOKENS - 1 else space + (word if place else word.title())
        alternatives = [entry(_WORDS[rank], (1 - probability) / 2**rank) for rank in range(1, listed)]
        entries.append({**entry(text, probability), "top_logprobs": [entry(text, probability), *alternatives]})
    return entries


@cache
def _body(tokens: int, listed: int) -> bytes:
    return json.dumps(completion(tokens, listed)).encode()


@cache
def _events(tokens: int, listed: int) -> tuple[bytes, bytes]:
    """The first half of a stream, and the second."""
    entries = _entries(tokens, listed, 0)
    choices = [{"index": 0, "delta": {"content": e["token"]}, "logprobs": {"content": [e]}} for e in entries]
    chunks = [{"choices": [choice]} for choice in (*choices, {"index": 0, "delta": {}, "finish_reason": "stop"})]
    events = [f"data: {data}\n\n".encode() for data in (*map(json.dumps, chunks), "[DONE]")]
    return b"".join(events[: tokens // 2]), b"".join(events[tokens // 2 :])


def main(port: int, tokens: int, seconds: float) -> None:
    async def reply(request: web.Request) -> web.StreamResponse:
        asked = await request.json()
        listed = asked.get("top_logprobs", 0)
        if not asked.get("stream"):
            await asyncio.sleep(seconds)
            return web.Response(body=_body(tokens, listed), content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for half in _events(tokens, listed):
            await asyncio.sleep(seconds / 2)
            await response.write(half)
        return response

    app, listener = web.Application(), socket.create_server(("127.0.0.1", port))
    app.router.add_post("/v1/chat/completions", reply)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
