"""`rapcal serve`."""

import argparse
from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.backends.endpoints import DEFAULT_TIMEOUT
from rapcal_hf.cli._flags import command_parser, positive_int
from rapcal_hf.cli._model_flags import add_min_confidence_flag, add_model_flags, model_keywords
from rapcal_hf.serving.settings import ServerSettings

_KEY_HELP = "the environment variable with the API key (default: {}, if set)"
_LIMITS = {
    "max_body_bytes": "a larger body gets HTTP 413",
    "max_rows": "a request with more rows, or a larger `n`, is rejected",
    "max_queue_rows": "a request that would queue more rows gets HTTP 429",
}


def run(argv: Sequence[str]) -> None:
    """Serve a head until it is stopped."""
    parser = command_parser(
        "serve",
        "Serve a head over HTTP: give an OpenAI client the base URL http://HOST:PORT/v1, POST "
        '{"rows": [...]} to /answer or /score, or open the address in a browser. '
        "Concurrent requests share batches. Ctrl-C or SIGTERM stops it after the accepted requests finish.",
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8000, metavar="N", help="0 picks a free port (default: %(default)s)")
    add("--api-key-env", metavar="NAME", help=_KEY_HELP.format("RAPCAL_API_KEY") + "; only /health needs no key")
    add("--allow-no-key", action="store_true", help="listen without an API key on a --host that others can reach")
    add_min_confidence_flag(parser)
    add("--log", metavar="FILE", help="append a row for each reply, including users' text, to this .jsonl file")
    _add_gateway_flags(parser)
    add_model_flags(parser, "the head to serve: a folder, a Hub id, builtin:grounding or builtin:json")
    limits = parser.add_argument_group("limits")
    for name, effect in _LIMITS.items():
        limits.add_argument(
            f"--{name.replace('_', '-')}",
            type=positive_int,
            default=getattr(ServerSettings, name),
            metavar="N",
            help=f"{effect} (default: %(default)s)",
        )
    args = parser.parse_args(argv)
    workflows.serve(**model_keywords(args), on_ready=lambda url, _: print(f"Serving on {url}", flush=True))


def _add_gateway_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "gateway", "Other OpenAI-compatible servers may generate the chat replies. They never get a client's key."
    ).add_argument
    add("--upstream", metavar="URL", help="generates instead of the head's model, such as http://127.0.0.1:8080/v1")
    add("--upstream-model", metavar="NAME", help="the model's name on that server (default: the request's)")
    add("--upstream-key-env", metavar="NAME", help=_KEY_HELP.format("RAPCAL_UPSTREAM_KEY"))
    add("--escalate-to", metavar="URL", help="a larger model's server, for replies below --min-confidence")
    add("--escalate-model", metavar="NAME", help="the model's name on that server (default: the request's)")
    add("--escalate-key-env", metavar="NAME", help=_KEY_HELP.format("RAPCAL_ESCALATE_KEY"))
    text = "how long to wait for a server's reply, or for a stream's next chunk (default: %(default)g)"
    add("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS", help=text)
    text = "wrap a single user message in the head's prompt, or send it unchanged (default: head, if it has a prompt)"
    add("--prompt", choices=("head", "client"), help=text)
    add("--top-logprobs", action="store_true", help="also log the top logprobs, which train a better head")
