"""Serve a head over HTTP."""

import gc
import ipaddress
import logging
import os
from collections.abc import Callable

import torch

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE
from rapcal_hf.backends.endpoints import (
    DEFAULT_TIMEOUT,
    SERVER_KEY_VARIABLE,
    Endpoint,
    FlagNames,
    key_from_environment,
)
from rapcal_hf.core.answer import check_threshold
from rapcal_hf.errors import InputError, import_extra
from rapcal_hf.modeling.opening import ModelLike, ModelOptions, open_head
from rapcal_hf.serving.settings import PromptSource, ServerSettings

logger = logging.getLogger(__name__)
_UPSTREAM = FlagNames("--upstream", "--upstream-model", "--upstream-key-env", key_variable="RAPCAL_UPSTREAM_KEY")
_ESCALATION = FlagNames("--escalate-to", "--escalate-model", "--escalate-key-env", key_variable="RAPCAL_ESCALATE_KEY")


def serve(
    model: ModelLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key_env: str | None = None,
    allow_no_key: bool = False,
    batch_size: int = DEFAULT_BATCH_SIZE,
    max_body_bytes: int = ServerSettings.max_body_bytes,
    max_rows: int = ServerSettings.max_rows,
    max_queue_rows: int = ServerSettings.max_queue_rows,
    upstream: str | None = None,
    upstream_model: str | None = None,
    upstream_key_env: str | None = None,
    escalate_to: str | None = None,
    escalate_model: str | None = None,
    escalate_key_env: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    min_confidence: float | None = None,
    scored_by: str | None = None,
    prompt: PromptSource | None = None,
    top_logprobs: bool = False,
    log: str | os.PathLike[str] | None = None,
    model_options: ModelOptions | None = None,
    on_ready: Callable[[str, Callable[[], None]], object] | None = None,
) -> None:
    """Serve OpenAI's routes, `/answer`, `/score` and a page until Ctrl-C or SIGTERM, then finish the accepted work.

    While it runs, the process switches threads more often, and runs full garbage collections only by the clock.

    >>> from rapcal_hf.workflows import fit
    >>> head = fit([{"raw_confidence": n / 100, "correct": n % 10 < n / 10} for n in range(100)], disable_tqdm=True)
    >>> serve(head, port=0, on_ready=lambda url, stop: print(url.rpartition(":")[0]) or stop())
    http://127.0.0.1

    Args:
        model: A head of any task and backend, loaded or by name, such as `builtin:grounding`. Do not use a loaded
            one while it is served.
        host: The address to listen on. By default only this machine can connect.
        port: The port to listen on. 0 picks a free one.
        api_key_env: The environment variable that holds the key; by default `RAPCAL_API_KEY`, if it is set.
        allow_no_key: Whether to listen without a key on an address that other machines can reach.
        batch_size: The maximum number of rows, from any requests, in one batch.
        max_body_bytes: A larger body gets HTTP 413.
        max_rows: A request with more rows gets HTTP 422.
        max_queue_rows: A request that would queue more rows gets HTTP 429.
        upstream: An OpenAI-compatible server that generates the chat replies, e.g. `http://127.0.0.1:8080/v1`.
            Without one, the head's own model does.
        upstream_model: The model's name on that server. By default each request's `model` is passed on.
        upstream_key_env: The variable that holds its key; by default `RAPCAL_UPSTREAM_KEY`, if it is set.
        escalate_to: The server of a larger model, which gets the chat requests whose reply has low confidence.
        escalate_model: The model's name on that server.
        escalate_key_env: The variable that holds its key; by default `RAPCAL_ESCALATE_KEY`, if it is set.
        timeout: How long to wait for either server's reply, or for a stream's next chunk, in seconds.
        min_confidence: A reply below it is marked `abstain`, or escalated.
        scored_by: The fingerprint of the head that this threshold was found for. Another head is rejected.
        prompt: `head` wraps a single user message in the head's prompt, and `client` does not. By default
            `head`, if the head knows which prompt it was trained on.
        top_logprobs: Whether to log `top_probs`, even if this head does not read them.
        log: A JSONL file that gets a row for each reply, with the users' text.
        model_options: Keyword arguments for `CalibratedCausalLM.from_pretrained`.
        on_ready: Called once requests are accepted, with the server's URL and a function that stops it.
    """
    for module in ("fastapi", "prometheus_client", "uvicorn"):
        import_extra(module, "serve")
    from rapcal_hf.serving.app import build_app
    from rapcal_hf.serving.recorder import Recorder
    from rapcal_hf.serving.server import bound_socket, run

    check_threshold(min_confidence, scored_by)
    settings = ServerSettings(
        api_key=key_from_environment(api_key_env, SERVER_KEY_VARIABLE),
        batch_size=batch_size,
        max_body_bytes=max_body_bytes,
        max_rows=max_rows,
        max_queue_rows=max_queue_rows,
        upstream=_endpoint(upstream, upstream_model, upstream_key_env, timeout, _UPSTREAM),
        escalation=_endpoint(escalate_to, escalate_model, escalate_key_env, timeout, _ESCALATION),
        min_confidence=min_confidence,
        scored_by=scored_by,
        prompt=prompt,
        top_logprobs=top_logprobs,
    )
    recorder = Recorder(log)
    with bound_socket(host, port) as listener:  # Before the model loads, so that a taken port fails at once.
        address = listener.getsockname()[0]
        if settings.api_key is None and not ipaddress.ip_address(address).is_loopback:
            if not allow_no_key:
                raise InputError(
                    f"Anyone who can reach {address} could use this model, and any upstream's key. Set "
                    f"{SERVER_KEY_VARIABLE} or, behind a proxy that admits only your clients, add --allow-no-key (in "
                    "Python, allow_no_key=True)."
                )
            logger.warning("There is no key: anyone who can reach %s can use this model.", address)
        scorer = open_head(model, model_options)
        check_threshold(min_confidence, scored_by, scorer.head.fingerprint)
        if scorer.head.expects_context:  # A head for free chat may never need its encoder.
            for reader in scorer.head.readers:
                reader.load()
        run(build_app(scorer, settings, recorder), listener, on_ready)
    if isinstance(model, str | os.PathLike):  # The app's reference cycles would keep it until some later collection.
        del scorer, recorder
        gc.collect()
        if torch.accelerator.is_available():
            torch.accelerator.empty_cache()


def _endpoint(
    url: str | None, model: str | None, key_env: str | None, timeout: float, flags: FlagNames
) -> Endpoint | None:
    if url is None and (model is not None or key_env is not None):
        raise InputError(f"{flags.key if model is None else flags.model} needs {flags.url}, the server's URL.")
    return None if url is None else Endpoint(url, model, key_env, timeout, flags)
