"""`rapcal sets`."""

from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, read_options
from rapcal_hf.cli._printing import print_written


def run(argv: Sequence[str]) -> None:
    """Write the rows with their sets of options."""
    parser = command_parser(
        "sets",
        "Add `choice_set` to rows that have `choices` and `choice_probs`: the plausible options, the likeliest "
        "first. The sets hold the right option at the stated rate, by split conformal prediction.",
    )
    parser.add_argument(
        "--labels",
        required=True,
        metavar="FILE",
        help="a random sample of such rows with gold `answers`, scored by the same head, such as its held_out.jsonl",
    )
    parser.add_argument(
        "--coverage",
        type=float,
        default=0.9,
        metavar="RATE",
        help="the share of sets that hold the right option (default: %(default)s)",
    )
    add_data_flags(parser)
    add_output_flags(parser)
    args = parser.parse_args(argv)

    from rapcal_hf.workflows._choice_sets import choice_sets  # MAPIE is slow to import, and --help needs none.

    options = read_options(args)
    choice_sets(args.data, labels=args.labels, coverage=args.coverage, options=options, out=args.out, force=args.force)
    print_written(args.out)
