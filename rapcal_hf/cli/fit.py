"""`rapcal fit`."""

from collections.abc import Sequence

from rapcal_hf.cli._flags import add_grader_flag
from rapcal_hf.cli._model_flags import add_flag
from rapcal_hf.cli._printing import print_held_out
from rapcal_hf.cli._training_flags import TrainingParser
from rapcal_hf.modeling.opening import head_of
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.workflows._fit import HELD_OUT_SHARE, fit


def parser() -> TrainingParser:
    made = TrainingParser(
        "fit",
        "Train a head on labelled questions: rows with gold `answers`, or with `prediction` and `correct`. "
        "Missing predictions are generated and graded first. Without --model the head reads the rows' "
        "`token_probs` or `raw_confidence`. Repeat the command to resume an interrupted run.",
        EMCalibrationConfig,
    )
    text = "the share of questions to hold out for evaluation (default: %(default)s)"
    add_flag(made.main, "held-out", type=float, default=HELD_OUT_SHARE, metavar="SHARE", help=text)
    add_grader_flag(made.main)
    return made


def run(argv: Sequence[str]) -> None:
    """Train a source head and print its held-out metrics."""
    arguments, flags = parser().parse_run(argv)
    model = fit(**arguments, held_out=flags.held_out, grader=flags.grader)
    if arguments["args"].process_index == 0:
        print_held_out(head_of(model).config.training, arguments["out"])
