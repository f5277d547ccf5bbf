"""`rapcal calibrate`."""

from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, add_force_flag, command_parser, positive_int, read_options
from rapcal_hf.cli._model_flags import add_model_flags, add_prompt_flags, model_options
from rapcal_hf.cli._teacher_flags import add_teacher_flags, teacher_arguments
from rapcal_hf.cli.grade import add_grader_flag
from rapcal_hf.data.sample import SOURCE_ROWS
from rapcal_hf.workflows._calibrate import calibrate
from rapcal_hf.workflows._calibrate_verdict import SCORED_FILE
from rapcal_hf.workflows._fit import HELD_OUT_SHARE
from rapcal_hf.workflows._models import processes


def run(argv: Sequence[str]) -> None:
    """Make a head, and print its verdict."""
    parser = command_parser(
        "calibrate",
        "Make a head that gives each answer of --model a probability of being right. It learns from bundled rows. "
        "With --data it adapts to your rows, answering them if need be, and uses whatever labels they have. Without "
        "--model it reads their `token_probs` or `raw_confidence`. A stopped run goes on when it is repeated.",
    )
    parser.usage = "rapcal calibrate [--model NAME] [--data FILE] [--task NAME] [--teacher SPEC]... --out DIR [flags]"
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the head")
    add_force_flag(parser)
    add_model_flags(parser, "a language model, or a head to start from: a folder or a Hub id", required=False)
    add_prompt_flags(parser)
    add_teacher_flags(parser)
    group = parser.add_argument_group("learning")
    for flag, kind, default, metavar, help in [
        ("--bundled-rows", positive_int, SOURCE_ROWS, "N", "the most bundled rows to learn from"),
        ("--held-out", float, HELD_OUT_SHARE, "SHARE", "of 100 labels or more, the share that is kept to measure on"),
        ("--sampling-temperature", float, 0.0, "T", "above 0, answers are sampled; set it as it will be in use"),
        ("--top-p", float, 1.0, "P", "sample only among the likeliest tokens that together reach P"),
        ("--seed", int, 0, "N", "for the samples and the splits"),
    ]:
        group.add_argument(flag, type=kind, default=default, metavar=metavar, help=f"{help} (default: %(default)s)")
    group.add_argument("--calibrator", metavar="NAME", help="how labels calibrate the options, for --task choice")
    add_grader_flag(parser)
    add_data_flags(parser, repeat=True, required=False)
    args = parser.parse_args(argv)
    if args.limit is not None and not args.data:
        parser.error("--limit is for --data; --bundled-rows limits the bundled ones")
    model = calibrate(
        args.data,
        model=args.model,
        out=args.out,
        **teacher_arguments(args),
        bundled_rows=args.bundled_rows,
        held_out=args.held_out,
        grader=args.grader,
        sampling_temperature=args.sampling_temperature,
        top_p=args.top_p,
        seed=args.seed,
        batch_size=args.batch_size,
        model_options=model_options(args),
        options=read_options(args),
        force=args.force,
    )
    if processes().is_main_process:
        scored = f", with your rows and their confidences in {SCORED_FILE}" * bool(args.data)
        print(f"\nSaved the head in {args.out}{scored}.\n\n{model.verdict}")
