"""Serve a head over HTTP."""

import ipaddress
import logging
from collections.abc import Callable
from functools import partial

from rapcal_hf._checks import check_count
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE
from rapcal_hf.backends.endpoints import SERVER_KEY_VARIABLE, key_from_environment
from rapcal_hf.errors import import_extra
from rapcal_hf.serving.limits import Limits
from rapcal_hf.training.start import ModelLike
from rapcal_hf.workflows._models import ModelOptions, open_head
from rapcal_hf.workflows._unanswered import ready_to_answer

logger = logging.getLogger(__name__)


def serve(
    model: ModelLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key_env: str | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    max_body_bytes: int = Limits.max_body_bytes,
    max_rows: int = Limits.max_rows,
    max_queue_rows: int = Limits.max_queue_rows,
    model_options: ModelOptions | None = None,
    on_ready: Callable[[str, Callable[[], None]], object] | None = None,
) -> None:
    """Serve `/answer`, `/score`, `/health` and a page until Ctrl-C or SIGTERM, then finish the accepted work.

    >>> from rapcal_hf.workflows import fit
    >>> head = fit([{"raw_confidence": n / 100, "correct": n % 10 < n / 10} for n in range(100)], disable_tqdm=True)
    >>> serve(head, port=0, on_ready=lambda url, stop: print(url.rpartition(":")[0]) or stop())
    http://127.0.0.1

    Args:
        model: A head of any task and backend, by name or loaded. Nothing else may use a loaded one meanwhile.
        host: The address to listen on. By default only this machine can connect.
        port: 0 takes any free one.
        api_key_env: The environment variable that holds the key; by default `RAPCAL_API_KEY`, if it is set.
        batch_size: How many rows of waiting requests go through the model together.
        max_body_bytes: A larger body gets HTTP 413.
        max_rows: A request with more rows gets HTTP 422.
        max_queue_rows: A request that would make more rows wait gets HTTP 429.
        model_options: For `CalibratedCausalLM.from_pretrained`.
        on_ready: Called once requests are accepted, with the server's URL and a function that stops it.
    """
    import_extra("fastapi", "serve")
    import_extra("uvicorn", "serve")
    from rapcal_hf.serving.app import build_app
    from rapcal_hf.serving.server import bound_socket, run

    limits = Limits(max_body_bytes, max_rows, max_queue_rows)
    check_count(batch_size, "batch_size")
    api_key = key_from_environment(api_key_env, SERVER_KEY_VARIABLE)
    with bound_socket(host, port) as listener:  # First, so that a taken port does not cost a model's loading.
        address = listener.getsockname()[0]
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            logger.warning("Anyone who can reach %s can use this model. Set %s.", address, SERVER_KEY_VARIABLE)
        scorer = open_head(model, model_options)
        to_answer = partial(ready_to_answer, task=scorer.task)
        run(build_app(scorer, to_answer, limits, batch_size, api_key), listener, on_ready)
