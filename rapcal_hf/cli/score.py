"""`rapcal score`."""

from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, read_options
from rapcal_hf.cli._model_flags import add_min_confidence_flag, add_model_flags, add_task_flags, model_options
from rapcal_hf.cli._printing import print_written


def run(argv: Sequence[str]) -> None:
    """Score a table's predictions."""
    parser = command_parser(
        "score",
        "Set `confidence` for each row's `prediction`, whichever model gave it. A stopped run goes on when it is "
        "repeated.",
    )
    add_min_confidence_flag(parser)
    add_model_flags(parser, "a head: a folder or a Hub id")
    add_task_flags(parser)
    add_data_flags(parser)
    add_output_flags(parser)
    args = parser.parse_args(argv)
    workflows.score(
        args.data,
        model=args.model,
        out=args.out,
        min_confidence=args.min_confidence,
        scored_by=args.scored_by,
        batch_size=args.batch_size,
        model_options=model_options(args),
        options=read_options(args),
        force=args.force,
    )
    print_written(args.out)
