"""`rapcal calibrate`."""

from collections.abc import Sequence

from rapcal_hf.cli._flags import add_data_flags, add_force_flag, add_grader_flag, command_parser, positive_int
from rapcal_hf.cli._model_flags import add_calibrator_flag, add_model_flags, add_prompt_flags, model_keywords
from rapcal_hf.cli._teacher_flags import TEACHER_FLAGS, add_teacher_flags, teacher_arguments
from rapcal_hf.data.sample import SOURCE_ROWS
from rapcal_hf.modeling.opening import processes
from rapcal_hf.workflows._calibrate import calibrate
from rapcal_hf.workflows._calibrate_verdict import SCORED_FILE
from rapcal_hf.workflows._fit import HELD_OUT_SHARE


def run(argv: Sequence[str]) -> None:
    """Train a head, and print its verdict."""
    parser = command_parser(
        "calibrate",
        "Train a head that gives each answer of --model a probability of being correct. It learns from bundled data. "
        "With --data it adapts to your rows, generates any missing answers, and uses any labels. Without --model it "
        "reads the rows' `token_probs` or `raw_confidence`. Repeat the command to resume an interrupted run.",
    )
    parser.usage = "rapcal calibrate [--model NAME] [--data FILE] [--task NAME] [--teacher SPEC]... --out DIR [flags]"
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the head")
    add_force_flag(parser)
    add_model_flags(parser, "a language model, or a head to start from, such as builtin:grounding", required=False)
    add_prompt_flags(parser)
    add_teacher_flags(parser)
    group = parser.add_argument_group("training")
    for flag, kind, default, metavar, help in [
        ("--bundled-rows", positive_int, SOURCE_ROWS, "N", "the maximum number of bundled rows to train on"),
        ("--held-out", float, HELD_OUT_SHARE, "SHARE", "with 100 labels or more, the share held out for evaluation"),
        ("--sampling-temperature", float, 0.0, "T", "above 0, sample answers; use the value that you deploy"),
        ("--top-p", float, 1.0, "P", "nucleus sampling's probability mass"),
        ("--seed", int, 0, "N", "the random seed for sampling and splits"),
    ]:
        group.add_argument(flag, type=kind, default=default, metavar=metavar, help=f"{help} (default: %(default)s)")
    text = "a head, such as builtin:grounding, or a `rapcal serve` URL to learn from, in place of the bundled rows"
    group.add_argument("--source", metavar="HEAD_OR_URL", help=text)
    text = "for --task chat or json: train a head that runs no entailment encoder, which is faster and catches less"
    group.add_argument("--no-encoder", "--no_encoder", dest="encoder", action="store_false", help=text)
    add_calibrator_flag(group)
    add_grader_flag(parser)
    add_data_flags(parser, repeat=True, required=False)
    args = parser.parse_args(argv)
    if args.limit is not None and not args.data:
        parser.error("--limit is for --data; --bundled-rows limits the bundled ones")
    model = calibrate(**model_keywords(args, without=TEACHER_FLAGS), **teacher_arguments(args))
    if processes().is_main_process:
        scored = f", with your rows and their confidences in {SCORED_FILE}" if args.data else ""
        print(f"\nSaved the head in {args.out}{scored}.\n\n{model.verdict}")
