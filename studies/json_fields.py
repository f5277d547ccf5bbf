"""Confidences for the fields of a model's own JSON, on schemas that the head has and has not seen."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import Field, JsonValue

from rapcal_hf.backends import Decoding
from rapcal_hf.backends.backend import write_in_order
from rapcal_hf.backends.engine.distributions import Sampler
from rapcal_hf.benchmark.parts import Parts
from rapcal_hf.benchmark.results import Record, write_results
from rapcal_hf.benchmark.settings import Count, Name, Settings
from rapcal_hf.data import Table, read_table
from rapcal_hf.data.sample import mixed_sample
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.json.fields import INVALID_JSON, SCHEMA_MISMATCH
from studies._cached_model import CachedModel
from studies._task_heads import (
    cross_fitted,
    drawn,
    fitted,
    metrics_of,
    metrics_of_replies,
    scored,
    table_by_set,
)

TASK = "json"


class ExtractionSet(Settings):
    """Rows with `id`, `context` and gold `fields`, all under one schema. `where` keeps those with these values."""

    file: Name
    where: dict[str, str] = Field(default_factory=dict)
    rows: Count
    json_schema: dict[str, JsonValue] = Field(alias="schema")

    def load(self, data_dir: Path) -> Table:
        table = read_table(data_dir / self.file)
        table = drawn(table.select(i for i, row in enumerate(table) if self.where.items() <= row.items()), self.rows)
        return table.with_rows({**row, "schema": json.dumps(self.json_schema)} for row in table)


class JsonSettings(Settings):
    """The recipe of this study. The constraint is timed on `timed_rows` of the first set."""

    model: Name
    sets: dict[str, ExtractionSet] = Field(min_length=1)
    folds: int = Field(default=2, ge=2)
    timed_rows: Count = 32


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. Fields of replies that are truncated or invalid are left out, since any score finds those."""
    settings = JsonSettings.read(config)
    model, source = CachedModel(settings.model, TASK, cache_dir), mixed_sample(Task.named(TASK).sources)
    sets = {name: one.load(data_dir) for name, one in settings.sets.items()}
    start, task = fitted(model, source, expect_shift=True), Task.named(TASK)
    of_fields, of_replies, flags = [], [], []
    for name, rows in sets.items():
        found = {
            "a head of the bundled rows": scored(model, start, rows),
            "a head of this set's other rows": cross_fitted(model, rows, settings.folds),
        }
        first = next(iter(found.values()))
        flags += [set(row["flags"]) for row in first]
        columns = [
            ("joint probability", first, "likelihood"),
            *((key, table, "confidence") for key, table in found.items()),
        ]
        for score, table, column in columns:
            spans = [span for row in table if not task.is_void(row) for span in row["spans"]]
            of_fields.append({"judged": "fields", "set": name, "score": score, **metrics_of(spans, column)})
            of_replies.append(
                {"judged": "replies", "set": name, "score": score, **metrics_of_replies(table, column, task)}
            )
    whole = [own for own in flags if "truncated" not in own]
    valid = {
        "replies": len(flags),
        "not_cut": len(whole),
        "valid": sum(own.isdisjoint({INVALID_JSON, SCHEMA_MISMATCH}) for own in whole),
    }
    timed = next(iter(sets.values()))[: settings.timed_rows]
    with Parts(out, _cost) as parts:
        (cost,) = parts.get([model.backend.digest(), timed.rows], lambda: [_cost(model, timed)])
    markdown = "\n\n".join(
        [
            "## Fields",
            table_by_set(of_fields),
            "## Whole replies",
            table_by_set(of_replies),
            "Of {replies} replies, {not_cut} were not truncated, and {valid} of those are valid.".format(**valid),
            "The constraint took {constraint_seconds:.2f} of the {writing_seconds:.1f} CPU seconds in which {rows} "
            "replies were generated, after {setup_seconds:.2f} once to set it up.".format(**cost, rows=len(timed)),
        ]
    )
    return write_results(out, [*of_fields, *of_replies, valid, cost], markdown, {})


def _cost(model: CachedModel, rows: Table) -> Record:
    """The time of generating, and that of making and applying the masks of the same tokens again."""
    task, backend = Task.named(TASK), model.backend.model.backend
    shown, tokenizer = task.shown_rows(rows), backend.tokenizer
    logits = torch.randn(len(tokenizer))
    started = time.process_time()
    task.constraint(shown[0], backend.tokenizer)
    set_up = time.process_time()
    traces = write_in_order(backend, shown, task, Decoding())
    written = time.process_time()
    for row, trace in zip(shown, traces, strict=True):
        tokens = tokenizer.encode(trace.text, add_special_tokens=False)
        sampler = Sampler(Decoding(), "", task.constraint(row, tokenizer))
        for count in range(len(tokens) + 1):
            sampler(logits, tokens[:count])
    seconds = set_up - started, written - set_up, time.process_time() - written
    return dict(zip(("setup_seconds", "writing_seconds", "constraint_seconds"), seconds, strict=True))
