"""`rapcal adapt`."""

from collections.abc import Sequence

from rapcal_hf.cli._model_flags import add_flag
from rapcal_hf.cli._teacher_flags import add_teacher_flags, teacher_arguments
from rapcal_hf.cli._training_flags import TrainingParser
from rapcal_hf.heads.adaptation import adaptation_report, teaching_report
from rapcal_hf.modeling.opening import head_of
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.workflows import adapt


def parser() -> TrainingParser:
    made = TrainingParser(
        "adapt",
        "Train a head for a new domain or model, without labels. --model answers the questions, and --source "
        "and each --teacher judge those answers; with neither, the rows need `prediction` and `confidence`. "
        "`correct` and `answers` are never used. Repeat the command to resume an interrupted run.",
        RankPushConfig,
    )
    add_flag(made.main, "source", metavar="HEAD_OR_URL", help="the head or `rapcal serve` URL that scores the answers")
    add_flag(made.main, "source-backbone", metavar="NAME", help="load the source's backbone from this folder or id")
    text = "the environment variable with that server's API key (default: RAPCAL_API_KEY)"
    add_flag(made.main, "api-key-env", metavar="NAME", help=text)
    add_teacher_flags(made)
    return made


def run(argv: Sequence[str]) -> None:
    """Train a target head and print its diagnostics."""
    arguments, flags = parser().parse_run(argv)
    given = {"backbone": flags.source_backbone, "api_key_env": flags.api_key_env}
    source_options = {name: value for name, value in given.items() if value is not None}
    model = adapt(**arguments, source=flags.source, source_options=source_options, **teacher_arguments(flags))
    if arguments["args"].process_index == 0:
        training = head_of(model).config.training
        print(*teaching_report(training.get("teachers", ())), *adaptation_report(training["adaptation"]), sep="\n")
        print(f"Saved the head in {arguments['out']}")
