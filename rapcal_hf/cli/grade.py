"""`rapcal grade`."""

import argparse
from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, add_output_flags, command_parser, read_options
from rapcal_hf.cli._model_flags import add_task_flags
from rapcal_hf.workflows._grade import grade


def add_grader_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--grader`, for any command that may have to label rows."""
    parser.add_argument(
        "--grader",
        default="default",
        metavar="NAME",
        help="how to grade a prediction against gold answers: default (rules; no model), exact, contains, "
        "f1[:CUTOFF], rouge-l[:CUTOFF], nli[:MODEL], or your own module:function",
    )


def run(argv: Sequence[str]) -> None:
    """Grade a table and print its accuracy."""
    parser = command_parser(
        "grade",
        "Add `correct` from `prediction` and the gold `answers`. A given `correct` is kept, and a row "
        "without gold answers or a prediction stays unlabelled.",
    )
    add_grader_flag(parser)
    parser.add_argument("--regrade", action="store_true", help="replace given values of `correct` too")
    add_task_flags(parser)
    add_data_flags(parser)
    add_output_flags(parser)
    args = parser.parse_args(argv)
    rows = grade(
        args.data,
        grader=args.grader,
        regrade=args.regrade,
        task=args.task,
        choices=args.choices,
        schema=args.schema,
        options=read_options(args),
        out=args.out,
        force=args.force,
    )
    labels = [row["correct"] for row in rows if row["correct"] is not None]
    share = f" ({sum(labels) / len(labels):.1%})" if labels else ""
    print(f"{sum(labels):,} of {len(labels):,} correct{share}. Wrote {args.out}")
