"""`rapcal serve`."""

import argparse
from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import command_parser, positive_int
from rapcal_hf.cli._model_flags import add_min_confidence_flag, add_model_flags, model_options
from rapcal_hf.serving.limits import Limits
from rapcal_hf.serving.settings import DEFAULT_TIMEOUT

_LIMITS = {
    "max_body_bytes": "a larger body gets HTTP 413",
    "max_rows": "a request with more rows, or a greater `n`, is refused",
    "max_queue_rows": "a request that would make more rows wait gets HTTP 429",
}


def run(argv: Sequence[str]) -> None:
    """Serve a head until it is stopped."""
    parser = command_parser(
        "serve",
        "Serve a head over HTTP: give an OpenAI client the base URL http://HOST:PORT/v1, POST "
        '{"rows": [...]} to /answer or /score, or open the address in a browser. '
        "Concurrent requests share batches. Ctrl-C or SIGTERM stops it once the accepted work is done.",
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="0 for any (default: %(default)s)")
    parser.add_argument(
        "--api-key-env",
        metavar="NAME",
        help="the environment variable with a key for every route but /health (default: RAPCAL_API_KEY, if set)",
    )
    parser.add_argument(
        "--allow-no-key", action="store_true", help="listen without a key on a --host that other machines can reach"
    )
    add_min_confidence_flag(parser)
    parser.add_argument("--log", metavar="FILE", help="append a row for each reply, with users' text, to this .jsonl")
    gateway = _add_gateway_flags(parser)
    add_model_flags(parser, "the head to serve: a folder or a Hub id")
    limits = parser.add_argument_group("limits")
    for name, effect in _LIMITS.items():
        limits.add_argument(
            f"--{name.replace('_', '-')}",
            type=positive_int,
            default=getattr(Limits, name),
            metavar="N",
            help=f"{effect} (default: %(default)s)",
        )
    args = parser.parse_args(argv)
    workflows.serve(
        args.model,
        host=args.host,
        port=args.port,
        api_key_env=args.api_key_env,
        allow_no_key=args.allow_no_key,
        batch_size=args.batch_size,
        model_options=model_options(args),
        on_ready=lambda url, _: print(f"Serving on {url}", flush=True),
        **{name: getattr(args, name) for name in (*_LIMITS, *gateway, "min_confidence", "scored_by", "log")},
    )


def _add_gateway_flags(parser: argparse.ArgumentParser) -> list[str]:
    """Returns the keywords that they set."""
    add = parser.add_argument_group(
        "gateway", "Other OpenAI-compatible servers may write the chat replies. They never get a client's key."
    ).add_argument
    key = "the environment variable with its key (default: {}, if set)".format
    flags = [
        add("--upstream", metavar="URL", help="writes in place of the head's model, such as http://127.0.0.1:8080/v1"),
        add("--upstream-model", metavar="NAME", help="the model's name there (default: the request's)"),
        add("--upstream-key-env", metavar="NAME", help=key("RAPCAL_UPSTREAM_KEY")),
        add("--escalate-to", metavar="URL", help="a larger model's server, for replies below --min-confidence"),
        add("--escalate-model", metavar="NAME", help="the model's name there (default: the request's)"),
        add("--escalate-key-env", metavar="NAME", help=key("RAPCAL_ESCALATE_KEY")),
        add(
            "--timeout",
            type=float,
            default=DEFAULT_TIMEOUT,
            metavar="SECONDS",
            help="for a server's reply, or a stream's next chunk (default: %(default)g)",
        ),
        add(
            "--prompt",
            choices=("head", "client"),
            help="put a lone user message in the head's prompt, or leave it (default: head, if it has one)",
        ),
        add("--top-logprobs", action="store_true", help="log each token's rivals too, to train a better head on"),
    ]
    return [flag.dest for flag in flags]
