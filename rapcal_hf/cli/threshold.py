"""`rapcal threshold`."""

import json
from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, command_parser, read_options


def run(argv: Sequence[str]) -> None:
    """Print the threshold and its guarantee, or why there is none."""
    parser = command_parser(
        "threshold",
        "Find the lowest threshold t such that answers with `confidence` >= t meet an error rate. The rows "
        "need `confidence` and a true `correct`, and must be a random sample that the head was not trained on. Rows "
        "that share a `group` count as one draw. The threshold holds for the head that scored them alone.",
    )
    parser.add_argument(
        "--max-error",
        type=float,
        required=True,
        metavar="RATE",
        help="the share of kept answers that may be wrong, such as 0.2",
    )
    parser.add_argument(
        "--confidence-level",
        type=float,
        default=0.9,
        metavar="LEVEL",
        help="the chance that the promise holds (default: 0.9)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object; its `threshold` is null if there is none"
    )
    parser.add_argument("--model", metavar="HEAD", help="refuse rows that this head did not score; it is not loaded")
    add_data_flags(parser)
    args = parser.parse_args(argv)

    from rapcal_hf.workflows._threshold import threshold  # MAPIE is slow to import, and --help needs none.

    result = threshold(
        args.data,
        max_error=args.max_error,
        confidence_level=args.confidence_level,
        model=args.model,
        options=read_options(args),
    )
    print(json.dumps({**result.to_dict(), "summary": str(result)}) if args.json else result)
    if result.threshold is not None and result.scored_by and not args.json:
        flags = f"--min-confidence {result.threshold:g} --scored-by {result.scored_by}"
        print(f"Add to `rapcal answer` or `rapcal score`: {flags}")
