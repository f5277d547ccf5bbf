"""`rapcal answer`."""

from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, read_options
from rapcal_hf.cli._model_flags import (
    add_min_confidence_flag,
    add_model_flags,
    add_prompt_flags,
    model_options,
)
from rapcal_hf.cli._printing import print_written
from rapcal_hf.cli.grade import add_grader_flag


def run(argv: Sequence[str]) -> None:
    """Answer a table's questions."""
    parser = command_parser(
        "answer",
        "Answer each question greedily. Adds `prediction`, `likelihood` and `flags`, `correct` where there are "
        "gold `answers`, and `confidence` if the model is a head. A stopped run goes on when it is repeated.",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace given predictions, and drop what was derived from them",
    )
    add_min_confidence_flag(parser)
    add_grader_flag(parser)
    add_model_flags(parser, "a head, or a plain backbone: a folder or a Hub id")
    add_data_flags(parser)
    add_output_flags(parser)
    add_prompt_flags(parser)
    args = parser.parse_args(argv)
    workflows.answer(
        args.data,
        model=args.model,
        out=args.out,
        overwrite=args.overwrite,
        min_confidence=args.min_confidence,
        grader=args.grader,
        batch_size=args.batch_size,
        model_options=model_options(args),
        options=read_options(args),
        force=args.force,
    )
    print_written(args.out)
