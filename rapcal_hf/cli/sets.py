"""`rapcal sets`."""

from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, keywords
from rapcal_hf.cli._printing import print_written


def run(argv: Sequence[str]) -> None:
    """Write the rows with their prediction sets."""
    parser = command_parser(
        "sets",
        "Add `choice_set` to rows that have `choices` and `choice_probs`: the plausible options, the likeliest "
        "first. The sets contain the correct option at the stated rate, by split conformal prediction.",
    )
    text = "a random sample of such rows with gold `answers`, scored by the same head, such as its held_out.jsonl"
    parser.add_argument("--labels", required=True, metavar="FILE", help=text)
    text = "the share of sets that contain the correct option (default: %(default)s)"
    parser.add_argument("--coverage", type=float, default=0.9, metavar="RATE", help=text)
    add_data_flags(parser)
    add_output_flags(parser)
    args = parser.parse_args(argv)
    workflows.choice_sets(**keywords(args))
    print_written(args.out)
