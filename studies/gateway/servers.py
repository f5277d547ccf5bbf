"""The processes that are measured, and a client of theirs."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Literal

from aiohttp import ClientSession

from rapcal_hf.benchmark.settings import Count, Settings
from rapcal_hf.data.completions import TOP_COUNT, Completion
from rapcal_hf.errors import RapcalError
from rapcal_hf.workflows import fit
from studies.gateway import mock_upstream

_QUESTION = "Where does the river rise?"


class Traffic(Settings):
    """The head, and the length of the mock's replies."""

    reads: Literal["token_probs", "top_probs"] = "top_probs"
    task: str = "short"
    tokens: Count = 8

    def __str__(self) -> str:
        return f"`{self.task}` on `{self.reads}`, {self.tokens} tokens"


@contextmanager
def mock_process(traffic: Traffic, seconds: float, port: int = 0) -> Iterator[str]:
    """Yield the mock's URL. At the end it is killed, with whatever it was writing."""
    with _started([mock_upstream.__file__, str(port), str(traffic.tokens), str(seconds)]) as (url, process):
        yield url
        process.kill()


@contextmanager
def gateway_process(traffic: Traffic, upstream: str, folder: Path) -> Iterator[str]:
    """Yield the URL of `rapcal serve`, which logs to `folder`. Its head learned from random labels."""
    rows, draw = [], random.Random(0)
    for seed in range(60):
        reply = Completion.parse(mock_upstream.completion(traffic.tokens, TOP_COUNT, seed))
        answer = reply.final_answer()
        alternatives = reply.top_columns(answer) if traffic.reads == "top_probs" else {}
        rows.append(
            {"question": str(seed), **answer.columns(offsets=True), **alternatives, "correct": draw.random() < 0.5}
        )
    with redirect_stdout(sys.stderr):
        fit(rows, task=traffic.task, out=folder / "head", held_out=0, disable_tqdm=True)
    flags = ["--model", folder / "head", "--upstream", f"{upstream}/v1", "--log", folder / "log.jsonl"]
    command = ["-m", "rapcal_hf", "serve", "--port", "0", "--prompt", "client", "--min-confidence", "0.5"]
    with _started([*command, *map(str, flags)]) as (url, _):
        yield url


@contextmanager
def _started(arguments: list[str]) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    environment = {**os.environ, "RAPCAL_API_KEY": "", "RAPCAL_UPSTREAM_KEY": "", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout is not None
            if not (announcement := process.stdout.readline()):
                raise RapcalError(f"`python {' '.join(arguments)}` did not start.")
            yield announcement.split()[-1], process
        finally:
            process.terminate()


async def ask(session: ClientSession, url: str, *, stream: bool = False) -> dict[str, object]:
    """The reply or, of a stream, the last chunk."""
    body = {"model": "mock", "messages": [{"role": "user", "content": _QUESTION}], "stream": stream}
    async with session.post(f"{url}/v1/chat/completions", json=body) as response:
        text = await response.text()
    if response.content_type == "text/event-stream":
        text = text.removesuffix("data: [DONE]\n\n").rpartition("data: ")[2]
    return json.loads(text)


async def process_metrics(session: ClientSession, url: str) -> tuple[float, float]:
    """The gateway's CPU seconds so far, and its resident megabytes, as it reports them on Linux."""
    async with session.get(f"{url}/metrics") as response:
        found = dict(line.split() for line in (await response.text()).splitlines() if line.startswith("process_"))
    return float(found["process_cpu_seconds_total"]), float(found["process_resident_memory_bytes"]) / 1e6
