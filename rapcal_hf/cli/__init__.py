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
    "demo": "run the whole flow on the bundled sample",
    "calibrate": "make a head for a model, with whatever data and labels there are",
    "answer": "answer questions, with a confidence if the model is a head",
    "grade": "mark predictions right or wrong against gold answers",
    "fit": "train a head on labelled questions",
    "score": "give a confidence to existing predictions",
    "adapt": "train a head for a new domain or model, without labels",
    "evaluate": "measure how good the confidences are",
    "pick": "choose rows for a person to label",
    "recalibrate": "correct a head from a few labelled rows",
    "threshold": "find the confidence above which an error rate is guaranteed",
    "sets": "give each row a set of options that holds the right one at a stated rate",
    "benchmark": "compare methods across models and domains",
    "push": "upload a head to the Hugging Face Hub",
    "serve": "serve a head over HTTP, also as an OpenAI-compatible gateway",
    "monitor": "see whether a log has drifted from what a head learned",
}


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<13}{summary}" for name, summary in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="rapcal",
        usage="rapcal COMMAND [flags]",
        description="Give each answer of a language model a probability of being correct.",
        epilog=f"commands:\n{listing}\n\nRun `rapcal COMMAND --help` for a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"rapcal {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of those below")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    It is 0, or 1 if `monitor` finds drift, 2 for a mistake that the user can mend, 130 on Ctrl-C, and 141 if the
    output's reader has gone.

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
        # The reader, such as `head`, has had enough. Python would flush once more at exit, and complain.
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
