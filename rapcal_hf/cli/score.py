"""`rapcal score`."""

from collections.abc import Sequence

from rapcal_hf import workflows
from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser
from rapcal_hf.cli._model_flags import add_min_confidence_flag, add_model_flags, add_task_flags, model_keywords
from rapcal_hf.cli._printing import print_written


def run(argv: Sequence[str]) -> None:
    """Score a table's predictions."""
    parser = command_parser(
        "score",
        "Add a `confidence` to each row's `prediction`, whichever model generated it. Repeat the command to resume an "
        "interrupted run.",
    )
    add_min_confidence_flag(parser)
    add_model_flags(parser, "a head: a folder or a Hub id")
    add_task_flags(parser)
    add_data_flags(parser)
    add_output_flags(parser)
    args = parser.parse_args(argv)
    workflows.score(**model_keywords(args))
    print_written(args.out)
