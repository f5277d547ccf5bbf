"""What leaves the machine with an uploaded head: no local file name, and a list of the user's own text."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from rapcal_hf.grading.graders import GRADER_NAMES
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.storage import CONFIG_FILE, MARKER_FILE
from rapcal_hf.readers.reader import open_reader
from rapcal_hf.tasks import Task

HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
# From where an absolute, home or dotted path (or a URL's host) begins, up to its last part.
_FOLDERS = re.compile(r"(?:^|(?<=[\s:=('\"]))(?:~[\w.-]*|\.{1,2}|[A-Za-z]:)?[\\/](?:.*[\\/])?", re.DOTALL)
_SPLIT = re.compile(r" \([^()]*\)$")
LOCAL_NAME = "local"
# Teachers and graders whose names hold no file's.
_NAMELESS_KINDS = ("samples", "column", "builtin", *GRADER_NAMES)
_WIDTH = 100


def public_config(config: HeadConfig, backbone_id: str | None = None) -> HeadConfig:
    """A copy that names no local file, folder or module. A local backbone takes any `backbone_id` for its name.

    The prompt stays as it is, whatever it holds: the head is valid with no other.
    """
    public = without_paths(config, backbone_id)
    training = public.training
    if "domains" in training:
        training["domains"] = list(filter(hub_dataset, training["domains"]))
    if "teachers" in training:
        training["teachers"] = [{**one, "name": _public_name(one["name"])} for one in config.training["teachers"]]
    return replace(public, grader=config.grader and _public_name(config.grader))


def private_names(config: HeadConfig) -> list[str]:
    """The local names that `public_config` leaves out, as a card from before format 4 shows them."""
    training = without_paths(config).training
    files = [name for name in training.get("domains", ()) if not hub_dataset(name)]
    named = [config.grader, *(teacher["name"] for teacher in config.training.get("teachers", ()))]
    return [*files, *(_without_folders(name) for name in named if name and _public_name(name) != name)]


def without_paths(config: HeadConfig, backbone_id: str | None = None) -> HeadConfig:
    """A copy in which each local path has only its last part, and a local backbone no name."""
    backbone = config.backbone
    if backbone is not None and (backbone_id or backbone["is_local"]):
        backbone = {**backbone, "name": backbone_id, "is_local": not backbone_id, "revision": None, "subfolder": None}
    training = _without_folders(config.training)
    if "domains" in training:
        training["domains"] = [_domain(name) for name in config.training["domains"]]
    return replace(config, backbone=backbone, grader=_without_folders(config.grader), training=training)


def _public_name(name: str) -> str:
    """A teacher's or grader's name, unless it is that of the user's own file, folder or code."""
    kind, _, argument = name.partition(":")
    if kind in _NAMELESS_KINDS or (
        kind == "api" and _without_folders(name) == name and not argument.endswith(".gguf")
    ):
        return name
    if kind == "api":
        return kind
    if kind == "nli":
        return name if _is_from_hub(argument) else kind
    return name if _is_from_hub(name) else LOCAL_NAME


def _is_from_hub(name: str) -> bool:
    """A relative path reads like a Hub id, so only one that is in the Hub's cache counts."""
    if not HUB_ID.fullmatch(name):
        return False
    with suppress(HFValidationError):
        return any(isinstance(try_to_load_from_cache(name, file), str) for file in (MARKER_FILE, CONFIG_FILE))
    return False


def reader_models(config: HeadConfig) -> dict[str, str | None]:
    """The pretrained models that a head's readers run, each with its licence if that is known."""
    return {name: licence for entry in config.readers for name, licence in open_reader(entry).pretrained().items()}


def is_hub_model(name: str) -> bool:
    return bool(HUB_ID.fullmatch(name)) and not Path(name).exists()


def hub_dataset(domain: str) -> str | None:
    """The dataset's id, if `domain` reads as `owner/name (split)` and is no folder."""
    name = _SPLIT.sub("", domain)
    return name if name != domain and HUB_ID.fullmatch(name) and not Path(name).exists() else None


def _domain(name: str) -> str:
    return name if hub_dataset(name) else re.split(r"[\\/]+(?=[^\\/ ])", name)[-1]


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_folders(item) for item in value]
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def own_text(config: HeadConfig) -> Iterator[str]:
    """A line for each piece of a `public_config` that the user wrote, or that was taken from their rows.

    >>> list(own_text(HeadConfig(task="choice", task_settings={"choices": ["refund", "delivery"]})))
    ['2 options: ["refund", "delivery"]']
    >>> list(own_text(HeadConfig(task_settings={"glossary": ["Project X"]})))
    ['the glossary: ["Project X"]']
    """
    usual, prompt = Task.named(config.task).prompt, config.prompt
    if prompt is not None:
        for name in ("instruction", "template"):
            if getattr(prompt, name) not in ("", getattr(usual, name)):
                yield f"the {name}: {_quoted(getattr(prompt, name))}"
        for question, answer, *context in (example for example in prompt.examples if example not in usual.examples):
            yield f"an example: {_quoted(question)}, {_quoted(answer)}"
            yield from (f"its passage: {_quoted(passage)}" for passage in context)
    given = [config.task_settings["choices"]] if "choices" in config.task_settings else []
    learned = [rule["classes"] for rule in config.options.get("by_classes", ())]
    for options in {frozenset(options): options for options in (*learned, *given)}.values():
        yield f"{len(options):,} options: {json.dumps(options, ensure_ascii=False)}"
    for name, value in config.task_settings.items():
        if name not in ("choices", "calibrator"):  # The options are listed above, and a calibrator's name is ours.
            yield f"the {name}: {_quoted(value)}"
    if tokens := (config.backbone or {}).get("added_tokens"):
        yield f"the added tokens: {_quoted([token['content'] for token in tokens])}"
    for name, value in (config.backbone or {}).get("tokenizer_settings", {}).items():
        yield f"the tokenizer's {name}: {_quoted(value)}"
    if paths := [name for name in reader_models(config) if not is_hub_model(name)]:
        yield f"the paths of its readers' models: {_quoted(paths)}"
    if domains := config.training.get("domains"):
        yield f"the Hub datasets that it learned from: {_quoted(domains)}"
    if teachers := config.training.get("teachers"):
        yield f"its teachers: {_quoted([teacher['name'] for teacher in teachers])}"


def _quoted(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}... ({len(text):,} characters)"
