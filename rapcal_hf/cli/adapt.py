"""`rapcal adapt`."""

import logging
from collections.abc import Sequence

from rapcal_hf.cli._teacher_flags import add_teacher_flags, teacher_arguments
from rapcal_hf.cli._training_flags import TrainingParser
from rapcal_hf.heads.adaptation import adaptation_report
from rapcal_hf.heads.task_of import task_of
from rapcal_hf.heads.teaching import teaching_report
from rapcal_hf.training.examples import head_of
from rapcal_hf.training.rank_push import RankPushConfig
from rapcal_hf.workflows._adapt import adapt


def parser() -> TrainingParser:
    made = TrainingParser(
        "adapt",
        "Train a head for a new domain or model, without labels. --model answers the questions, and --source "
        "and each --teacher judge those answers; with neither, the rows need `prediction` and `confidence`. "
        "`correct` and `answers` are never used. A stopped run goes on when the command is repeated.",
        RankPushConfig,
    )
    made.add_main_flag(
        "source", metavar="HEAD_OR_URL", help="the head, or the `rapcal serve`, that scores the answers"
    )
    made.add_main_flag("source-backbone", metavar="NAME", help="another path to the source's backbone")
    made.add_main_flag(
        "api-key-env", metavar="NAME", help="the environment variable with that server's key (default: RAPCAL_API_KEY)"
    )
    add_teacher_flags(made)
    return made


def run(argv: Sequence[str]) -> None:
    """Train a target head and print what can be said of it."""
    arguments, flags = parser().parse_run(argv)
    given = {"backbone": flags.source_backbone, "api_key_env": flags.api_key_env}
    source_options = {name: value for name, value in given.items() if value is not None}
    config = arguments["args"]
    is_guided = flags.source or flags.teacher or config.pivot is not None or config.atc_threshold is not None
    if not is_guided and not task_of(arguments["model"], arguments["model_options"]).has_options:
        logging.getLogger(__name__).info(
            "Tip: give the source's `atc_threshold` (in its calibration_config.json) as --atc_threshold, or use "
            "--source. Without it the accuracy estimate is the mean confidence, which moves too little."
        )
    model = adapt(**arguments, source=flags.source, source_options=source_options, **teacher_arguments(flags))
    if arguments["args"].process_index == 0:
        training = head_of(model).config.training
        print(*teaching_report(training.get("teachers", ())), *adaptation_report(training["adaptation"]), sep="\n")
        print(f"Saved the head in {arguments['out']}")
