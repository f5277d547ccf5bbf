"""`rapcal recalibrate`."""

from collections.abc import Sequence
from typing import Any

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_force_flag, add_grader_flag, command_parser
from rapcal_hf.cli._model_flags import add_model_flags, model_keywords
from rapcal_hf.cli._printing import print_held_out


def run(argv: Sequence[str]) -> None:
    """Correct a head and print its out-of-fold metrics."""
    parser = command_parser(
        "recalibrate",
        "Correct a head with a few labelled rows from the domain where it is used, and save it as a new head. "
        "`rapcal pick` samples rows to label.",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the new head")
    add_force_flag(parser)
    add_grader_flag(parser)
    add_model_flags(parser, "the head to correct: a folder or a Hub id")
    add_data_flags(parser, repeat=True)
    args = parser.parse_args(argv)
    model: Any = workflows.recalibrate(**model_keywords(args))
    print_held_out(getattr(model, "head", model).config.training, args.out)
