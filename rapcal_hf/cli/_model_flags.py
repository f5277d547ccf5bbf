"""Flags that say which model to load, and how it is prompted."""

import argparse
import os
from collections.abc import Collection, Sequence
from typing import Any

from rapcal_hf.cli._flags import given, keywords, positive_int
from rapcal_hf.core.prompt_config import Example
from rapcal_hf.data import read_table
from rapcal_hf.errors import InputError

_LOADING = ("backbone", "revision", "subfolder", "dtype", "device_map", "max_cache_mb", "trust_remote_code")
_PROMPT = ("instruction", "examples", "template", "max_new_tokens", "use_chat_template", "stop_at_newline")
_TASK = ("task", "choices", "schema", "calibrator")
_OPTIONS = (*_LOADING, *_TASK, *_PROMPT)
DTYPE_FLAG: dict[str, Any] = {
    "choices": ("auto", "fast", "float32", "bfloat16", "float16", "int8"),
    "help": "fast is bfloat16 or int8, if the CPU has either (default: a head's own, or float32 on a CPU)",
}


def add_flag(group: argparse._ActionsContainer, name: str, **settings: Any) -> None:
    """Add a flag that `fit` and `adapt` have too: with hyphens and with underscores, like trl's flags there."""
    group.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"]), **settings)


def add_model_flags(parser: argparse.ArgumentParser, help: str, *, required: bool = True) -> None:
    """Add `--model` and the loading flags, for the commands that do not train."""
    group = parser.add_argument_group("model")
    group.add_argument("--model", required=required, metavar="NAME", help=help)
    add_location_flags(group)
    group.add_argument("--revision", metavar="REV", help="the branch, tag or commit of --model on the Hub")
    group.add_argument("--dtype", **DTYPE_FLAG)
    group.add_argument("--batch-size", type=positive_int, default=64, metavar="N", help="rows per batch (default: 64)")


def add_location_flags(group: argparse._ActionsContainer) -> None:
    add_flag(group, "backbone", metavar="NAME", help="load the head's backbone from this folder or Hub id")
    add_flag(group, "subfolder", metavar="NAME", help="the subfolder of --model that holds the files")
    add_flag(group, "trust-remote-code", action="store_true", default=None, help="allow the backbone's custom code")
    add_flag(group, "device-map", metavar="MAP", help="such as auto, cpu or cuda:1 (default: a GPU, if any)")
    add_flag(group, "max-cache-mb", type=positive_int, metavar="N", help="cap the KV cache (default: by free memory)")


def add_min_confidence_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min-confidence", type=float, metavar="T", help="set `abstain` below T, as found by `rapcal threshold`"
    )
    parser.add_argument("--scored-by", metavar="FINGERPRINT", help="reject any head but the one that T was found for")


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("task", "A row's own `choices` or `schema` overrides the flag.").add_argument
    text = "short, chat, choice, json, reasoning or an installed task (default: the head's own, or short)"
    add("--task", metavar="NAME", help=text)
    add("--choices", nargs="+", metavar="OPTION", help="the options, for --task choice")
    add("--schema", metavar="FILE", help="a JSON Schema, for --task json")


def add_calibrator_flag(group: argparse._ActionsContainer) -> None:
    text = "for --task choice: temperature, vector or spline, with an optional ace- prefix, in place of the default"
    group.add_argument("--calibrator", metavar="NAME", help=text)


def add_prompt_flags(parser: argparse.ArgumentParser) -> None:
    """Add the task and prompt flags."""
    add_task_flags(parser)
    group = parser.add_argument_group("prompt", "A trained head keeps its prompt; only the token limit can change.")
    add_flag(group, "instruction", metavar="TEXT", help="the start of the prompt, or a chat's system message")
    add_flag(group, "examples", metavar="FILE", help="few-shot rows (`question`, `answers`, `context`), or `none`")
    add_flag(group, "template", metavar="TEXT", help=r"with {question} and an optional {context}; \n is a newline")
    add_flag(group, "max-new-tokens", type=positive_int, metavar="N", help="the token limit (default: the task's)")
    off = {"action": "store_const", "const": False}
    add_flag(group, "no-chat-template", dest="use_chat_template", help="prompt in plain text", **off)
    add_flag(group, "multi-line", dest="stop_at_newline", help="do not stop at the first newline", **off)


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `from_pretrained` that the flags above set."""
    options = given(args, _OPTIONS)
    if "template" in options:
        options["template"] = options["template"].replace(r"\n", "\n")
    if "examples" in options:
        options["examples"] = _read_examples(options["examples"])
    return options


def model_keywords(args: argparse.Namespace, without: Collection[str] = ()) -> dict[str, Any]:
    """Like `keywords`, for a workflow that loads a model and takes `model_options`."""
    return {**keywords(args, (*without, *_OPTIONS)), "model_options": model_options(args)}


def _read_examples(examples: str | Sequence[Example]) -> Sequence[Example]:
    if not isinstance(examples, str):
        return examples  # A recipe may list them inline.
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
