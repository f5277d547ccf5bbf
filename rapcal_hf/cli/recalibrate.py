"""`rapcal recalibrate`."""

from collections.abc import Sequence
from typing import Any

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_force_flag, command_parser, read_options
from rapcal_hf.cli._model_flags import add_model_flags, model_options
from rapcal_hf.cli._printing import print_held_out
from rapcal_hf.cli.grade import add_grader_flag


def run(argv: Sequence[str]) -> None:
    """Correct a head and print its out-of-fold figures."""
    parser = command_parser(
        "recalibrate",
        "Correct a head from a few labelled rows of the domain where it is used, and save it as a new head. "
        "`rapcal pick` chooses rows to label.",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the new head")
    add_force_flag(parser)
    add_grader_flag(parser)
    add_model_flags(parser, "the head to correct: a folder or a Hub id")
    add_data_flags(parser, repeat=True)
    args = parser.parse_args(argv)
    model: Any = workflows.recalibrate(
        args.data,
        model=args.model,
        out=args.out,
        grader=args.grader,
        batch_size=args.batch_size,
        model_options=model_options(args),
        options=read_options(args),
        force=args.force,
    )
    print_held_out(getattr(model, "head", model).config.training, args.out)
