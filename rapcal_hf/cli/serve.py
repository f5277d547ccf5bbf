"""`rapcal serve`."""

from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import command_parser, positive_int
from rapcal_hf.cli._model_flags import add_model_flags, model_options
from rapcal_hf.serving.limits import Limits

_LIMITS = {
    "max_body_bytes": "a larger body gets HTTP 413",
    "max_rows": "a request with more rows gets HTTP 422",
    "max_queue_rows": "a request that would make more rows wait gets HTTP 429",
}


def run(argv: Sequence[str]) -> None:
    """Serve a head until it is stopped."""
    parser = command_parser(
        "serve",
        'Serve a head over HTTP: POST {"rows": [...]} to /answer or /score, or open the address in a browser. '
        "Concurrent requests share batches. Ctrl-C or SIGTERM stops it once the accepted work is done.",
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="0 for any (default: %(default)s)")
    parser.add_argument(
        "--api-key-env",
        metavar="NAME",
        help="the environment variable with a key for every route but /health (default: RAPCAL_API_KEY, if set)",
    )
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
        batch_size=args.batch_size,
        model_options=model_options(args),
        on_ready=lambda url, _: print(f"Serving on {url}", flush=True),
        **{name: getattr(args, name) for name in _LIMITS},
    )
