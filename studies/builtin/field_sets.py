"""The rows on which `builtin:json` is trained and tested. No schema is on both sides."""

import json
import re
from pathlib import Path

import yaml

from rapcal_hf import workflows
from rapcal_hf.data import Row, read_table
from rapcal_hf.data.sample import mixed_sample
from rapcal_hf.tasks import Task
from studies._task_heads import drawn
from studies.builtin.alterations import ALL, altered
from studies.builtin.sets import WRITTEN
from studies.json_fields import ExtractionSet

EXTRACTOR = "HuggingFaceTB/SmolLM2-360M-Instruct"
TRAINING_INTENTS, TEST_SETS = ("AddToPlaylist", "RateBook"), ("E2E", "GetWeather", "SearchScreeningEvent")
_ROOT = Path(__file__).parents[2]
_TEST_TOPICS = re.compile(r"(?i)invoice|restaurant|weather|forecast|movie|cinema")


def public_set(name: str, data_dir: Path) -> list[Row]:
    """Texts of E2E or of a SNIPS intent, under the schemas of the study `json_fields`."""
    sets = yaml.safe_load((_ROOT / "recipes/benchmarks/json_fields.yaml").read_text())["sets"]
    rows = ExtractionSet(**{**sets[name], "rows": 50 if name in TEST_SETS else 40}).load(data_dir)
    return [{**{key: row[key] for key in ("id", "context", "schema", "fields")}, "group": name} for row in rows]


def extracted(name: str, data_dir: Path, cache_dir: Path) -> list[Row]:
    """Those texts with a small model's own replies."""
    rows, file = public_set(name, data_dir), cache_dir / "extractions" / f"{name}.jsonl"
    if not file.exists():
        workflows.answer(
            rows, model=EXTRACTOR, task="json", out=file, batch_size=32, model_options={"dtype": "bfloat16"}
        )
    replies = {row["id"]: row["prediction"] for row in read_table(file)}
    return [{**row, "prediction": replies[row["id"]]} for row in rows]


def documents() -> list[Row]:
    """Model-written forms, letters, logs and requests."""
    kinds = yaml.safe_load((WRITTEN / "documents.yaml").read_text(encoding="utf-8"))
    return [
        {"id": f"{name}-{number}", "group": name, "context": text, "schema": json.dumps(_schema(kind["schema"]))}
        | {"fields": gold, "misreadings": dict(*misreadings)}
        for name, kind in kinds.items()
        for number, (text, gold, *misreadings) in enumerate(kind["rows"])
    ]


def bundled() -> list[Row]:
    """A few texts of each bundled schema but the invoices."""
    names = [name for name in Task.named("json").sources if not _TEST_TOPICS.search(name)]
    return [{**row, "group": name} for name in names for row in drawn(mixed_sample([name]), 5)]


def function_calls(data_dir: Path) -> list[Row]:
    """BFCL's requests for one call, with the function's parameters as the schema."""
    table = read_table(data_dir / "tools/bfcl.jsonl")
    simple = (index for index, row in enumerate(table) if row["category"] == "simple_python")
    rows = []
    for row in drawn(table.select(i for i in simple if not _TEST_TOPICS.search(str(table[i]["tools"]))), 70):
        text, schema = row["messages"][-1]["content"], row["tools"][0]["function"]["parameters"]
        gold = {}
        for name, values in row["expected_calls"][0]["arguments"].items():
            quoted = [value for value in values if value != "" and str(value).lower() in text.lower()]
            if quoted or "" not in values:
                gold[name] = (quoted or values)[0]
        if "{" not in json.dumps(list(gold.values())):  # An object holds lists of acceptable values again.
            rows.append(
                {"id": row["id"], "group": row["id"], "context": text, "schema": json.dumps(schema), "fields": gold}
            )
    return rows


def training_rows(data_dir: Path, cache_dir: Path) -> dict[str, list[Row]]:
    """Each source of training rows, by the name that the card gives it.

    Some replies are wholly right, or the head could not learn how a reply's fields fail together.
    """
    intents = [row for name in TRAINING_INTENTS for row in public_set(name, data_dir)]
    real = [row for name in TRAINING_INTENTS for row in extracted(name, data_dir, cache_dir)]
    return {
        "Model-written documents": [
            *altered(documents(), (0, 0, 1, 2, 2, 3, 3, 4), ALL),
            *altered(bundled(), (0, 1, 3), ALL),
        ],
        "SNIPS": [*altered(intents, (0, 1, 2), ALL), *real],
        "BFCL": altered(function_calls(data_dir), (0, 1, 2), ALL),
    }


def held_out_rows(data_dir: Path, cache_dir: Path) -> dict[str, list[Row]]:
    """The invoices, and each public set as the small model extracts it and as its gold with one value altered."""
    schema = (WRITTEN / "invoices.schema.json").read_text()
    return {
        "invoices": [{**row, "schema": schema} for row in read_table(WRITTEN / "invoices.jsonl")],
        **{f"{name}, extracted": extracted(name, data_dir, cache_dir) for name in TEST_SETS},
        **{f"{name}, altered": altered(public_set(name, data_dir), (1, 1)) for name in TEST_SETS},
    }


def _schema(short: object) -> Row:
    if isinstance(short, list):
        return {"enum": short}
    if isinstance(short, dict) and "items" in short:
        return {"type": "array", "items": _schema(short["items"])}
    if isinstance(short, dict):
        return {"type": "object", "properties": {name: _schema(own) for name, own in short.items()}}
    kind, _, description = str(short).partition(": ")
    typed = {"type": "string", "format": kind} if kind in ("date", "time", "date-time") else {"type": kind}
    return typed | ({"description": description} if description else {})
