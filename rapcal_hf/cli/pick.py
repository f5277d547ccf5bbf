"""`rapcal pick`."""

from collections.abc import Sequence
from typing import cast

from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, positive_int, read_options
from rapcal_hf.data import Row
from rapcal_hf.workflows._pick import pick


def run(argv: Sequence[str]) -> None:
    """Write rows for a person to mark, and say what to do with them."""
    parser = command_parser(
        "pick",
        "Draw unlabelled rows at random, repeats included, and add a blank `correct` beside each `prediction`. "
        "Write to .xlsx or .csv to mark them in a spreadsheet. Only --force replaces a marked file.",
    )
    parser.add_argument("--n", type=positive_int, default=64, help="how many rows to draw (default: 64)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the draw (default: 0)")
    parser.add_argument(
        "--exclude",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="earlier picks, whose rows are not drawn again",
    )
    parser.add_argument("--model", metavar="HEAD", help="refuse rows that this head did not score; it is not loaded")
    add_data_flags(parser)
    add_output_flags(parser)
    args = parser.parse_args(argv)
    rows = pick(
        args.data,
        n=args.n,
        seed=args.seed,
        exclude=args.exclude,
        model=args.model,
        options=read_options(args),
        out=args.out,
        force=args.force,
    )
    in_spans = (
        " To say where a reply is wrong, also give it `error_spans`, or a `correct` in each of its `spans`."
        if any(row.get("spans") for row in cast(list[Row], rows))
        else ""
    )
    print(
        f"Wrote {len(rows):,} row{'s' * (len(rows) != 1)} to {args.out}. Mark `correct` true or false (or yes or no) "
        "in all of them, and delete none. An answer that is repeated for the same `question` needs one mark."
        f"{in_spans}\n"
        "Then pass the file to `rapcal threshold` or `rapcal evaluate`, or else to `rapcal recalibrate`. That makes a "
        "new head, whose threshold needs other rows: `rapcal score` with it, then pick with --exclude."
    )
