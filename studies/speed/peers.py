"""Other programs that generate replies, each given the same token ids, stops and threads.

A peer starts every turn with an empty cache and one unrelated prompt, so it may keep the instruction and examples
and nothing that is timed.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import requests
from transformers import ContinuousBatchingConfig, GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from rapcal_hf.backends.architecture import input_device
from rapcal_hf.errors import RapcalError
from rapcal_hf.modeling.padding import pad_rows
from studies.speed.settings import SpeedSettings

Tokens: TypeAlias = list[list[int]]
Ask: TypeAlias = Callable[[object], Any]
# Rows share only whole pages. With the default of 256 tokens, five examples would not fill one.
_PAGE_TOKENS = 8
# Idle slots keep their prompts, and a row that is unlike them all looks for its passage in the prompt cache.
_LLAMA_FLAGS = "--no-cache-idle-slots --slot-prompt-similarity 0.8"


@dataclass(frozen=True)
class Job:
    """Prompts to reply to.

    Attributes:
        prompts: What is timed.
        warm_up: An unrelated prompt with the same instruction and examples.
        stop_ids: The tokens that end a reply.
        stop_at_newline: Whether those include every token with a line break.
        max_new_tokens: The longest reply.
        samples: Above 1, so many replies to each prompt are drawn at temperature 1. Otherwise the one is greedy.
        batch_size: How many replies transformers generates in a batch.
        slots: How many llama.cpp does.
        llama_flags: Its KV cache and attention kernel, whichever were the fastest for this work.
    """

    prompts: Tokens
    warm_up: list[int]
    stop_ids: list[int]
    stop_at_newline: bool
    max_new_tokens: int
    samples: int
    batch_size: int
    slots: int
    llama_flags: str = "--kv-unified"

    @property
    def longest(self) -> int:
        return max(map(len, [self.warm_up, *self.prompts])) + self.max_new_tokens

    @property
    def prompts_per_batch(self) -> int:
        return self.batch_size // self.samples

    @property
    def generation(self) -> dict[str, object]:
        # What is left unset is filled in from the checkpoint, and some of that alters even greedy output.
        neutral = {"num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "use_cache": True}
        unwarped = dict.fromkeys(("temperature", "top_k", "top_p", "min_p", "suppress_tokens", "max_length"))
        drawn = {"do_sample": self.samples > 1, "num_return_sequences": self.samples}
        stops = {"eos_token_id": self.stop_ids, "pad_token_id": self.stop_ids[0]}
        return {**neutral, **unwarped, **drawn, **stops, "max_new_tokens": self.max_new_tokens}

    def text_of(self, reply: Sequence[int], tokenizer: PreTrainedTokenizerBase) -> str:
        """A peer's reply as we would give it. The token with a line break may carry its last character."""
        end = next((index + 1 for index, token in enumerate(reply) if token in self.stop_ids), len(reply))
        text = tokenizer.decode(reply[:end], skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return (text.partition("\n")[0] if self.stop_at_newline else text).strip()


def generate(backbone: PreTrainedModel, job: Job) -> Tokens:
    """transformers' `generate`, on left-padded batches in the given order. It keeps nothing between them."""
    replies = []
    for start in range(0, len(job.prompts), job.prompts_per_batch):
        batch = job.prompts[start : start + job.prompts_per_batch]
        padded = pad_rows(batch, [[]] * len(batch), "left")
        ids, mask = (padded[name].to(input_device(backbone)) for name in ("input_ids", "attention_mask"))
        replies += backbone.generate(input_ids=ids, attention_mask=mask, **job.generation)[:, ids.shape[1] :].tolist()
    return replies


@contextmanager
def generate_batch(backbone: PreTrainedModel, job: Job) -> Iterator[Callable[[], Tokens]]:
    """transformers' continuous batching, through the manager behind `generate_batch` so that it can be warmed."""
    batching = ContinuousBatchingConfig(
        page_size=_PAGE_TOKENS,
        num_blocks=(len(job.prompts) * job.samples + job.batch_size) * (job.longest // _PAGE_TOKENS + 2),
        max_batch_tokens=256 if backbone.device.type == "cpu" else None,
        max_requests_per_batch=job.batch_size,
        seed=0,
    )
    generation = GenerationConfig(**job.generation)
    with backbone.continuous_batching_context_manager(generation, continuous_batching_config=batching) as manager:

        def write(prompts: Tokens, limit: int) -> Tokens:
            asked, found = manager.add_requests(prompts, max_new_tokens=limit), dict[str, list[int]]()
            while len(found) < len(prompts) * job.samples:
                result = manager.get_result(timeout=1)
                if result.error if result else not manager.is_running():
                    raise RapcalError(f"generate_batch failed: {result.error if result else 'its log says why'}.")
                if result and result.is_finished():
                    found[result.request_id] = result.generated_tokens
            return [found[name] for name in sorted(found, key=lambda name: asked.index(name.partition("__child")[0]))]

        write([job.warm_up], 2)
        yield partial(write, job.prompts, job.max_new_tokens)


@contextmanager
def llama_cpp(settings: SpeedSettings, job: Job) -> Iterator[Callable[[], Tokens]]:
    """A new llama.cpp server with all its slots kept busy."""
    # By default it would truncate the distribution, and run samplers that change nothing.
    drawing = (
        {"samplers": ["temperature"], "temperature": 1} if job.samples > 1 else {"samplers": ["top_k"], "top_k": 1}
    )
    options = {**drawing, "stop": ["\n"] * job.stop_at_newline, "return_tokens": True, "cache_prompt": True}
    with _llama_server(settings, job) as (session, url), ThreadPoolExecutor(job.slots // job.samples) as senders:

        def post(path: str, **body: Any) -> Any:
            if not (reply := session.post(url + path, json=body)).ok:
                raise RapcalError(f"llama.cpp rejected a request: {reply.text}")
            return reply.json()

        def ask(prompt: list[int]) -> Tokens:
            found = post("/completion", prompt=prompt, n_cmpl=job.samples, n_predict=job.max_new_tokens, **options)
            return [choice["tokens"] for choice in (found if job.samples > 1 else [found])]

        def write() -> Tokens:
            return [reply for replies in senders.map(ask, job.prompts) for reply in replies]

        # Slots share nothing, so each gets a copy of the instruction and examples.
        post("/completion", prompt=job.warm_up, n_predict=1, id_slot=0)
        for slot in range(job.slots):
            post(f"/slots/{slot}?action={'restore' if slot else 'save'}", filename="warm-up")
        yield write


@contextmanager
def _llama_server(settings: SpeedSettings, job: Job) -> Iterator[tuple[requests.Session, str]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    flags = f"--host {host} --port {port} --threads {settings.threads} --parallel {job.slots} "
    flags += f"--ctx-size {job.slots * (job.longest + 1)} {_LLAMA_FLAGS} {job.llama_flags}"
    command = [str(settings.llama_server), "--model", str(settings.gguf_file), *flags.split(), *settings.llama_args]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        tempfile.TemporaryDirectory() as saved,
        subprocess.Popen([*command, "--slot-save-path", saved], stdout=log, stderr=log) as server,
        requests.Session() as session,
    ):
        session.trust_env = False  # No proxy stands between two programs on one machine.
        session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=job.slots))
        try:
            while server.poll() is None:
                with suppress(requests.ConnectionError):
                    if session.get(f"http://{host}:{port}/health").ok:
                        break
                time.sleep(0.1)
            yield session, f"http://{host}:{port}"
        except requests.ConnectionError as error:
            log.seek(0)
            raise RapcalError(f"{settings.llama_server} stopped. Its log ends:\n{log.read()[-1000:]}") from error
        finally:
            server.kill()


@contextmanager
def polygraph(
    settings: SpeedSettings, backbone: PreTrainedModel, job: Job, texts: Sequence[str]
) -> Iterator[Callable[[], list[float]]]:
    """LM-Polygraph's cheapest score, in a worker that has loaded the model. It keeps nothing between calls."""
    where = {"dtype": str(backbone.dtype).removeprefix("torch."), "device": str(input_device(backbone))}
    # Isolated, so that the modules beside the worker cannot shadow those of its environment.
    command = [str(settings.polygraph_python), "-I", str(Path(__file__).with_name("polygraph_worker.py"))]
    with _worker(command, f"LM-Polygraph under {settings.polygraph_python}") as ask:
        ask({"model": settings.model, "threads": settings.threads, **where, **vars(job), "prompts": texts})
        yield partial(ask, {})


def checkout(settings: SpeedSettings, folder: Path) -> AbstractContextManager[Ask]:
    """The code in another checkout of this project, in a worker that has loaded the model."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("checkout_worker.py")), settings.model]
    return _worker([*command, str(settings.threads)], f"The code in {folder}", PYTHONPATH=str(folder.resolve()))


@contextmanager
def _worker(command: Sequence[str], name: str, **variables: str) -> Iterator[Ask]:
    """A program that answers each line of JSON with one."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as worker:

        def ask(message: object) -> Any:
            assert worker.stdout is not None
            print(json.dumps(message), file=worker.stdin, flush=True)
            if not (reply := worker.stdout.readline()):
                raise RapcalError(f"{name} stopped. Its error is above.")
            return json.loads(reply)

        try:
            yield ask
        finally:
            worker.terminate()
