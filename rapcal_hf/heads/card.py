"""The model card of a head."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, Literal, TypeAlias

import jinja2
import yaml
from huggingface_hub import CardData, RepoCard
from huggingface_hub.repocard import REGEX_YAML_BLOCK

from rapcal_hf.data.splits import groups_of
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.evaluation.intervals import Interval
from rapcal_hf.evaluation.summary import with_interval
from rapcal_hf.heads.adaptation import adaptation_report
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.fingerprint import read_fingerprint
from rapcal_hf.heads.privacy import hub_dataset, is_hub_model, public_config, reader_models, without_paths
from rapcal_hf.heads.records import TrainingRecord, held_out_scores, held_out_verdict
from rapcal_hf.heads.storage import CARD_FILE, DIAGRAM_FILE, builtin_name, read_config
from rapcal_hf.heads.verdict import UNKNOWN_FOLDER, on_teachers, read_verdict
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.registry import task_class

# What the usage example loads until an upload gives the head an id.
PLACEHOLDER = json.dumps(UNKNOWN_FOLDER)
# The newest first. An unedited card without a seal is recognised by rendering it again, so the text of an edition
# never changes. That includes a task's `usage` and the sentences that other modules give.
_EDITIONS = (4, 3, 2, 1)
_SCORES = {
    "held_out": "this head",
    "held_out_before": "the head before its last correction",
    "held_out_likelihood": "the answer's likelihood (no training)",
}
# A card is `generated`, or is a user's own that was `uploaded` from their disk.
Seal: TypeAlias = Literal["generated", "uploaded"]
# An unused link, which Markdown does not show.
_SEAL = re.compile(r"^\[//\]: # \(rapcal_hf (\w+) ([0-9a-f]{16})\)\r?\n?", re.MULTILINE)


def write_card(folder: Path, config: HeadConfig, record: TrainingRecord) -> None:
    """Write the card beside a head's config and weights, with a reliability diagram if there are held-out rows."""
    if record.held_out:
        _draw_diagram(record, folder / DIAGRAM_FILE)
    name, location = read_fingerprint(folder), json.dumps(builtin_name(folder) or UNKNOWN_FOLDER)
    text = render_card(public_config(config), has_diagram=bool(record.held_out), fingerprint=name, location=location)
    (folder / CARD_FILE).write_bytes(sealed(text, "generated").encode())


def render_card(
    config: HeadConfig,
    *,
    has_diagram: bool,
    fingerprint: str,
    location: str = PLACEHOLDER,
    metadata: Mapping[str, object] | None = None,
    edition: int = _EDITIONS[0],
) -> str:
    """The card of a `public_config`. `location` is the source text of `from_pretrained`'s first arguments."""
    training, examples = config.training, config.prompt.examples if config.prompt else ()
    text = _template().render(
        config=config,
        training=training,
        front_matter=yaml.safe_dump(_metadata(config, metadata or {}), sort_keys=False),
        location=location,
        edition=edition,
        usage=(task_class(config.task) if edition > 2 else Task).report.usage(config.task_settings),
        check_arguments=task_class(config.task).report.check_arguments(config.task_settings),
        reader_models=[(is_hub_model(name) and name, licence) for name, licence in reader_models(config).items()],
        fingerprint=fingerprint,
        scores=held_out_scores(training, _SCORES) if "held_out" in training else {},
        against_constant=held_out_verdict(training) if "held_out" in training else None,
        verdict=read_verdict(training, fingerprint, quote=_code),
        teachers=on_teachers(training, _code),
        adaptation=adaptation_report(training["adaptation"]) if "adaptation" in training else [],
        examples=["\n".join([*context, question, answer]) for question, answer, *context in examples],
        diagram=DIAGRAM_FILE if has_diagram else None,
    )
    return text.encode(errors="backslashreplace").decode()


def edited_card(folder: Path) -> str | None:
    """The folder's card, unless it has none or that is as it was generated."""
    if not (folder / CARD_FILE).exists():
        return None
    text = (folder / CARD_FILE).read_bytes().decode(errors="replace")
    return None if is_generated(text, folder) else text


def is_generated(text: str, folder: Path | None, location: str = PLACEHOLDER) -> bool:
    """Whether nobody has edited this card. One from before seals is compared with that of the head in `folder`."""
    if seal_of(text) == "generated":
        return True
    with suppress(OSError, RapcalError):  # Without a complete head beside it, the card counts as edited.
        if folder is not None:
            config, name = without_paths(read_config(folder)), read_fingerprint(folder)
            # An upload adds metadata of its own.
            lines = str.splitlines if location == PLACEHOLDER else lambda card: body_of(card).splitlines()
            return any(
                lines(text)
                == lines(render_card(config, has_diagram=has, fingerprint=name, location=location, edition=n))
                for n, has in product(_EDITIONS, (True, False))
            )
    return False


def body_of(text: str) -> str:
    """A card without its metadata."""
    return REGEX_YAML_BLOCK.sub("", text, count=1).strip()


def given_metadata(text: str) -> dict[str, object]:
    """What a trainer's `create_model_card` can have added to a generated card."""
    data = RepoCard(text).data.to_dict()
    return {key: data[key] for key in ("language", "license", "tags", "datasets") if key in data}


def with_metadata(text: str, config: HeadConfig, metadata: Mapping[str, object]) -> str:
    """A card that its owner wrote or edited, with the generated metadata and `metadata` added to its own."""
    try:
        card = RepoCard(text)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"The metadata of the head's {CARD_FILE} is not valid: {error}") from error
    own = card.data.to_dict()
    lists = {key: [*_listed(own.get(key)), *_listed(metadata.get(key))] for key in ("tags", "datasets")}
    merged: dict[str, Any] = _metadata(config, {**own, **metadata, **lists})
    card.data = CardData(**merged)
    return card.content


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] if value else []


def _metadata(config: HeadConfig, given: Mapping[str, object]) -> dict[str, object]:
    tags = ["rapcal", "calibration", "confidence-estimation", *(["peft"] if config.has_adapter else [])]
    datasets = filter(None, map(hub_dataset, config.training.get("domains", ())))
    metadata: dict[str, object] = {"library_name": "rapcal_hf"}
    if config.backbone is not None and config.backbone["name"]:
        metadata |= {"base_model": config.backbone["name"], "base_model_relation": "adapter"}
    metadata |= given
    for key, own in (("tags", tags), ("datasets", datasets)):
        metadata[key] = list(dict.fromkeys([*own, *_listed(given.get(key))]))
    return {key: value for key, value in metadata.items() if value}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(code=_code, block=_block, percent=_percent)
    return environment.from_string(Path(__file__).with_name("card.md.jinja").read_text(encoding="utf-8"))


def _fence(text: str, least: int) -> str:
    """More backticks than `text` has in a row, so that nothing in it is read as Markdown or HTML."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(value: object) -> str:
    text = " ".join(str(value).split())
    fence, gap = _fence(text, 1), " " if "`" in text or not text else ""
    return f"{fence}{gap}{text}{gap}{fence}"


def _block(text: str) -> str:
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _percent(fraction: float | None, interval: Interval | None = None) -> str:
    return "-" if fraction is None else with_interval(fraction, interval)


def _draw_diagram(record: TrainingRecord, path: Path) -> None:
    from rapcal_hf.evaluation.plots import reliability_figure  # Checkpoints draw none, and matplotlib is slow.

    rows, columns = record.held_out, {"this head": "confidence", "likelihood": "likelihood"}
    complete = {label: name for label, name in columns.items() if all(row.get(name) is not None for row in rows)}
    scores = {label: [row[name] for row in rows] for label, name in complete.items()}
    figure = reliability_figure(scores, [row["correct"] for row in rows], groups=groups_of(rows))
    figure.savefig(path, dpi=100, metadata={"Software": None})


def sealed(text: str, seal: Seal) -> str:
    """The text with this seal in place of any other.

    >>> text = sealed("# My head", "generated")
    >>> seal_of(text), seal_of(text.replace("My", "Our"))
    ('generated', None)
    """
    text = _SEAL.sub("", text).rstrip()
    return f"{text}\n\n[//]: # (rapcal_hf {seal} {_checksum(text)})\n"


def seal_of(text: str) -> str | None:
    """The text's seal, if it is unbroken."""
    found = _SEAL.search(text)
    return found[1] if found and found[2] == _checksum(_SEAL.sub("", text).rstrip()) else None


def _checksum(text: str) -> str:
    # Git may have changed the ends of lines.
    return hashlib.sha256("\n".join(text.splitlines()).encode(errors="replace")).hexdigest()[:16]
