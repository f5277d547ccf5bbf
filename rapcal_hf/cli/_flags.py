"""Flags that several commands share."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from rapcal_hf.data import ReadOptions
from rapcal_hf.data.options import AnswersAs

_RENAMABLE_COLUMNS = (
    "id",
    "question",
    "context",
    "messages",
    "answers",
    "prediction",
    "correct",
    "confidence",
    "raw_confidence",
    "token_probs",
    "group",
)


class _CommandParser(argparse.ArgumentParser):
    """Takes `--a-b` and `--a_b` alike, as the parsers of transformers and trl do."""

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        declared = {flag.replace("_", "-"): flag for action in self._actions for flag in action.option_strings}
        respelled = []
        for argument in sys.argv[1:] if args is None else args:
            flag, equals, value = argument.partition("=")
            if flag.startswith("--"):
                flag = declared.get(flag.replace("_", "-"), flag)
            respelled.append(flag + equals + value)
        return super().parse_known_args(respelled, namespace)


def command_parser(name: str, description: str) -> argparse.ArgumentParser:
    """Return the parser of `rapcal NAME`. Its flags cannot be abbreviated."""
    return _CommandParser(prog=f"rapcal {name}", description=description, allow_abbrev=False)


def add_data_flags(parser: argparse.ArgumentParser, repeat: bool = False, *, required: bool = True) -> None:
    """Add `--data` and the flags that `read_options` reads. With `repeat`, `args.data` is a list."""
    group = parser.add_argument_group(
        "input",
        "A path reaches inside a column, as in --question-column doc.question or replies.0.",
    )

    def add(flag: str, **settings: Any) -> None:
        group.add_argument(f"--{flag}", **settings)
        if "-" in flag and not isinstance(parser, _CommandParser):
            hidden: dict[str, Any] = {"help": argparse.SUPPRESS, "default": argparse.SUPPRESS}
            group.add_argument(f"--{flag.replace('-', '_')}", **(settings | hidden))

    add(
        "data",
        required=required,
        action="append" if repeat else _Once,
        metavar="FILE",
        help="a JSONL, JSON, CSV, TSV, XLSX or Parquet file, or a Hub data set id"
        + ("; give the flag again for each further one" if repeat else ""),
    )
    add("limit", type=positive_int, metavar="N", help="take the first N rows")
    add("dataset-config", metavar="NAME", help="the configuration of a Hub data set, such as rc.nocontext")
    add(
        "split",
        metavar="NAME",
        help="a Hub data set's split (default: train), or a value of a `split` column",
    )
    add("sheet", metavar="NAME", help="the sheet of an XLSX file (default: the one that holds the table)")
    add("encoding", metavar="NAME", help="a text file's encoding (default: UTF-8, UTF-16 or Windows-1252)")
    for column in _RENAMABLE_COLUMNS:
        add(f"{column.replace('_', '-')}-column", metavar="NAME", help=f"read `{column}` from this column or path")
    add("answers-separator", metavar="TEXT", help="what stands between several gold answers in one cell, such as '|'")
    add(
        "answers-as",
        choices=get_args(AnswersAs),
        help="whether gold is literal text, or a position in `choices` from 0 or from 1 (default: as the rows show)",
    )


def read_options(args: argparse.Namespace) -> ReadOptions:
    """Collect the flags of `add_data_flags`."""
    named = {column: getattr(args, f"{column}_column") for column in _RENAMABLE_COLUMNS}
    return ReadOptions(
        limit=args.limit,
        dataset_config=args.dataset_config,
        split=args.split,
        columns={ours: theirs for ours, theirs in named.items() if theirs is not None},
        sheet=args.sheet,
        encoding=args.encoding,
        answers_separator=args.answers_separator and args.answers_separator.replace("\\n", "\n").replace("\\t", "\t"),
        answers_as=args.answers_as,
        choices=getattr(args, "choices", None),
    )


def add_output_flags(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    """Add `--out` and `--force` for a command that writes a table."""
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out",
        required=required,
        metavar="FILE",
        help="the file to write; its suffix sets the format: .jsonl, .json, .csv, .tsv, .xlsx or .parquet",
    )
    add_force_flag(group)


def add_force_flag(group: argparse._ActionsContainer) -> None:
    """Add `--force`, which means the same in every command."""
    text = "let the output replace what is no earlier result: an input, labels, checkpoints or an edited card"
    group.add_argument("--force", action="store_true", help=text)


def positive_int(text: str) -> int:
    """An argparse type for counts."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, found {text!r}")
    return int(text)


class _Once(argparse.Action):
    """Refuses a second value, where argparse would silently forget the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[object] | None,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not self.default:
            parser.error(f"{option_string} was given twice, and this command reads one table")
        setattr(namespace, self.dest, values)
