"""The `rapcal` command. Each subcommand is a module with `run(argv)`, imported only when it is called."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from rapcal_hf import __version__
from rapcal_hf.errors import RapcalError

__all__ = ["main"]

_COMMANDS = {
    "demo": "run the whole flow on bundled data",
    "calibrate": "train a confidence head for a model, with whatever data and labels you have",
    "answer": "generate answers, with confidences if the model is a head",
    "grade": "label predictions as correct or wrong against gold answers",
    "fit": "train a head on labelled data",
    "score": "add confidences to existing predictions",
    "adapt": "train a head for a new domain or model, without labels",
    "evaluate": "measure the calibration and ranking of confidences",
    "pick": "sample rows for a person to label",
    "recalibrate": "correct a head with a few labelled rows",
    "threshold": "find a confidence threshold with a guaranteed error rate",
    "sets": "add conformal prediction sets to classified rows",
    "benchmark": "compare confidence methods across models and domains",
    "push": "upload a head to the Hugging Face Hub",
    "serve": "serve a head over HTTP, also as an OpenAI-compatible gateway",
    "monitor": "check a log for drift from the head's training data",
}


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<13}{summary}" for name, summary in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="rapcal",
        usage="rapcal COMMAND [flags]",
        description="Calibrated confidence scores for the replies of a language model.",
        epilog=f"commands:\n{listing}\n\nRun `rapcal COMMAND --help` for a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"rapcal {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of those below")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code.

    It is 0, or 1 if `monitor` finds drift, 2 for an error that the user can fix, 130 on Ctrl-C, and 141 if the
    output pipe was closed.

    >>> main(["evaluate", "--data", "missing.csv"])
    2
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = _parser().parse_args(arguments[:1] or ["--help"]).command
    logger = logging.getLogger("rapcal_hf")
    handler, level = logging.StreamHandler(sys.stderr), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    os.umask(umask := os.umask(0o077))
    try:
        status = importlib.import_module(f"rapcal_hf.cli.{command}").run(arguments[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python would flush once more at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (RapcalError, OSError) as error:
        print(f"rapcal {command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"rapcal {command}: interrupted.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        os.umask(umask)
    return status or 0
