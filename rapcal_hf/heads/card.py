"""The model card of a head."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import yaml
from huggingface_hub import CardData, RepoCard

from rapcal_hf.data.splits import groups_of
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.intervals import Interval
from rapcal_hf.evaluation.summary import with_interval
from rapcal_hf.heads.adaptation import adaptation_report
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.fingerprint import read_fingerprint
from rapcal_hf.heads.records import TrainingRecord, held_out_scores, held_out_verdict
from rapcal_hf.heads.redaction import hub_dataset, public_config
from rapcal_hf.heads.storage import CARD_FILE, DIAGRAM_FILE
from rapcal_hf.heads.verdict import UNKNOWN_FOLDER, on_teachers, read_verdict

# What the usage example loads until an upload gives the head an id.
PLACEHOLDER = json.dumps(UNKNOWN_FOLDER)
# The newest first. The template can write each, so that an untouched card of an older head is known for one.
_EDITIONS = (3, 2, 1)
_SCORES = {
    "held_out": "this head",
    "held_out_before": "the head before its last correction",
    "held_out_likelihood": "the answer's likelihood (no training)",
}


def write_card(folder: Path, config: HeadConfig, record: TrainingRecord) -> None:
    """Write the card beside a head's config and weights, with a reliability diagram if there are held-out rows."""
    if record.held_out:
        _draw_diagram(record, folder / DIAGRAM_FILE)
    text = render_card(public_config(config), has_diagram=bool(record.held_out), fingerprint=read_fingerprint(folder))
    (folder / CARD_FILE).write_bytes(text.encode())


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


def is_generated(text: str, config: HeadConfig, *, has_diagram: bool, fingerprint: str) -> bool:
    """Whether `text` is the card that was written for this `public_config`, and nobody has edited it."""
    cards = (render_card(config, has_diagram=has_diagram, fingerprint=fingerprint, edition=one) for one in _EDITIONS)
    return any(text.splitlines() == card.splitlines() for card in cards)  # Git may have changed the ends of lines.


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
