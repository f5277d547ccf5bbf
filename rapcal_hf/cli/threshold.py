"""`rapcal threshold`."""

import argparse
import json
import logging
from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, add_force_flag, command_parser, positive_int, read_options
from rapcal_hf.workflows._cascade_threshold import cascade_threshold

logger = logging.getLogger(__name__)
_CASCADE_FLAGS = ("costs", "cost_column", "max_loss", "max_cost", "report")


def run(argv: Sequence[str]) -> None:
    """Print the threshold and its guarantee, or why there is none."""
    parser = command_parser(
        "threshold",
        "Find the lowest threshold t such that answers with `confidence` >= t meet an error rate. The rows "
        "need `confidence` and a true `correct`, and must be a random sample that the head was not trained on. Rows "
        "that share a `group` or a passage count as one draw. The threshold holds for the head that scored them "
        "alone.",
    )
    aim = parser.add_mutually_exclusive_group(required=True)
    aim.add_argument(
        "--max-error",
        type=float,
        metavar="RATE",
        help="the share of kept answers that may be wrong, such as 0.2",
    )
    aim.add_argument(
        "--escalate-to",
        metavar="FILE",
        help="a larger model's marked answers to the same requests: find the threshold of a cascade instead",
    )
    parser.add_argument(
        "--confidence-level",
        type=float,
        default=0.9,
        metavar="LEVEL",
        help="the chance that the promise holds (default: 0.9)",
    )
    parser.add_argument(
        "--spans", action="store_true", help="find a threshold for sentences or JSON fields, not for whole replies"
    )
    parser.add_argument(
        "--largest-group",
        type=positive_int,
        metavar="N",
        help="the most answers or spans that a group weighs in the promised rate (default: 1)",
    )
    parser.add_argument(
        "--same-passages",
        action="store_true",
        help="the passages in use are those of these rows, so rows that share one are separate draws",
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object; its `threshold` is null if there is none"
    )
    parser.add_argument("--model", metavar="HEAD", help="refuse rows that this head did not score; it is not loaded")
    _add_cascade_flags(parser)
    add_data_flags(parser)
    args = parser.parse_args(argv)
    if args.escalate_to is None:
        if stray := [name for name in _CASCADE_FLAGS if getattr(args, name) is not None]:
            parser.error(f"--{stray[0].replace('_', '-')} is for a cascade, and needs --escalate-to")
        _certify(args)
    elif args.spans or (args.costs or args.cost_column) is None:
        parser.error("--escalate-to needs --costs or --cost-column, and judges whole replies, not --spans")
    elif args.largest_group or args.same_passages:
        parser.error("--largest-group and --same-passages shape a guarantee, and a cascade has none")
    else:
        _cascade(args)


def _add_cascade_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cascade", "With --escalate-to. Its figures are estimates, with no guarantee.")
    costs, aim = group.add_mutually_exclusive_group(), group.add_mutually_exclusive_group()
    costs.add_argument("--costs", type=float, nargs=2, metavar=("SMALL", "LARGE"), help="each model's cost a request")
    costs.add_argument("--cost-column", metavar="NAME", help="the column of both files that has each answer's cost")
    aim.add_argument(
        "--max-loss", type=float, metavar="RATE", help="the accuracy that may be lost to save cost (default: 0.01)"
    )
    aim.add_argument("--max-cost", type=float, metavar="SHARE", help="the share of the large model's cost to spend")
    group.add_argument("--report", metavar="FILE.html", help="write a page that plots accuracy against cost")
    add_force_flag(group)


def _cascade(args: argparse.Namespace) -> None:
    result = cascade_threshold(
        args.data,
        escalate_to=args.escalate_to,
        costs=args.cost_column or tuple(args.costs),
        max_loss=args.max_loss,
        max_cost=args.max_cost,
        model=args.model,
        report=args.report,
        force=args.force,
        options=read_options(args),
    )
    print(json.dumps({**result.to_dict(), "summary": str(result)}) if args.json else result)
    if result.threshold is not None and not args.json:
        print(f"Add to `rapcal serve --escalate-to URL`: --min-confidence {result.threshold}")
    if args.report:
        logger.info("Wrote %s", args.report)


def _certify(args: argparse.Namespace) -> None:
    from rapcal_hf.workflows._threshold import threshold  # MAPIE is slow to import, and --help needs none.

    result = threshold(
        args.data,
        max_error=args.max_error,
        confidence_level=args.confidence_level,
        spans=args.spans,
        largest_group=args.largest_group,
        same_passages=args.same_passages,
        model=args.model,
        options=read_options(args),
    )
    print(json.dumps({**result.to_dict(), "summary": str(result)}) if args.json else result)
    if result.threshold is not None and result.scored_by and not (args.json or args.spans):
        flags = f"--min-confidence {result.threshold:g} --scored-by {result.scored_by}"
        print(f"Add to `rapcal answer` or `rapcal score`: {flags}")
