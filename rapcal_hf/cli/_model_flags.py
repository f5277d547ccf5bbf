"""Flags that say which model to load, and how it is prompted."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from rapcal_hf.cli._flags import positive_int
from rapcal_hf.core.prompt_config import Example
from rapcal_hf.data import read_table
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.task import TASK_SETTINGS

_LOADING = ("backbone", "revision", "subfolder", "dtype", "device_map", "trust_remote_code")
_PROMPT = ("instruction", "template", "max_new_tokens", "use_chat_template", "stop_at_newline")
_OPTIONS = (*_LOADING, "task", *TASK_SETTINGS, *_PROMPT)


def add_flag(group: argparse._ActionsContainer, name: str, **settings: Any) -> None:
    """Add a flag in both spellings, as trl's parser does."""
    group.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"]), **settings)


def add_model_flags(parser: argparse.ArgumentParser, help: str, *, required: bool = True) -> None:
    """Add `--model` and the loading flags, for the commands that do not train."""
    group = parser.add_argument_group("model")
    group.add_argument("--model", required=required, metavar="NAME", help=help)
    add_location_flags(group)
    group.add_argument("--revision", metavar="REV", help="the branch, tag or commit of --model on the Hub")
    group.add_argument("--dtype", choices=("auto", "float32", "bfloat16", "float16"), help="default: float32 on a CPU")
    group.add_argument("--device-map", metavar="MAP", help="such as auto, cpu or cuda:1 (default: a GPU, if any)")
    group.add_argument(
        "--batch-size", type=positive_int, default=64, metavar="N", help="rows at once (default: %(default)s)"
    )


def add_location_flags(group: argparse._ActionsContainer) -> None:
    add_flag(group, "backbone", metavar="NAME", help="another path to the backbone of the head in --model")
    add_flag(group, "subfolder", metavar="NAME", help="where --model lies inside its repo or folder")
    add_flag(group, "trust-remote-code", action="store_true", default=None, help="run the backbone repo's code")


def add_min_confidence_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min-confidence", type=float, metavar="T", help="add `abstain`, true below T; `rapcal threshold` finds T"
    )
    parser.add_argument("--scored-by", metavar="FINGERPRINT", help="the head that T is for; any other is refused")


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("task", "A row's own `choices` or `schema` wins over the flag.").add_argument
    add("--task", metavar="NAME", help="short, chat, choice, json or reasoning (default: short, or the head's own)")
    add("--choices", nargs="+", metavar="OPTION", help="the options, for --task choice")
    add("--schema", metavar="FILE", help="a JSON Schema, for --task json")


def add_prompt_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say what is asked, and how."""
    add_task_flags(parser)
    group = parser.add_argument_group("prompt", "A head keeps its own prompt; only the answer's length may change.")
    add_flag(group, "instruction", metavar="TEXT", help="opens the prompt; the system message in a chat")
    add_flag(group, "examples", metavar="FILE", help="a table of `question`, `answers`, any `context`; or `none`")
    add_flag(group, "template", metavar="TEXT", help=r"with {question} and perhaps {context}; \n is a line break")
    add_flag(group, "max-new-tokens", type=positive_int, metavar="N", help="the longest answer (default: the task's)")
    off = {"action": "store_const", "const": False}
    add_flag(group, "no-chat-template", dest="use_chat_template", help="prompt in plain text", **off)
    add_flag(group, "multi-line", dest="stop_at_newline", help="let an answer go on after a line break", **off)


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `from_pretrained` that the flags above set."""
    options = {name: value for name in _OPTIONS if (value := getattr(args, name, None)) is not None}
    if "template" in options:
        options["template"] = options["template"].replace(r"\n", "\n")
    if (examples := getattr(args, "examples", None)) is not None:
        options["examples"] = _read_examples(examples)
    return options


def _read_examples(examples: str | Sequence[Example]) -> Sequence[Example]:
    if not isinstance(examples, str):
        return examples  # A recipe may list them in place.
    if examples.lower() in ("", "none"):
        return ()
    table = read_table(examples)
    table.require("question")
    os.umask(os.umask(0o077) | table.umask)  # A head's config and card copy them. `main` restores the mask.
    found = [{**row, "answer": (row.get("answers") or [row.get("answer")])[0]} for row in table]
    for index, example in enumerate(found):
        if example["answer"] is None:
            raise InputError(f"{table.where(index)}: an example needs its answer, in `answers` or `answer`.")
    return found
