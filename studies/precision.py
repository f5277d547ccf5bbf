"""What a lower precision costs: in answers that change, in the Brier score and in calibration."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rapcal_hf.benchmark.pools import draw_pool, locate_set
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Name, Settings, Some
from rapcal_hf.data import Row, read_table
from rapcal_hf.modeling.opening import head_of
from rapcal_hf.tasks.task import DEFAULT_TASK
from rapcal_hf.workflows import answer, calibrate
from studies._cached_model import CachedModel
from studies._paired import ece_of, mean_difference


class _Settings(Settings):
    """Each of `precisions` is compared with float32, on `test_rows` of each set."""

    model: Name
    sets: dict[str, Name]
    precisions: Some[Name]
    test_rows: Count = 800


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study."""
    settings = _Settings.read(config)
    tables = [read_table(locate_set(file, data_dir)) for file in settings.sets.values()]
    tests = [[table[index] for index in draw_pool(table, settings.test_rows)] for table in tables]
    heads, found = {}, {}
    for name in ("float32", *settings.precisions):
        model = CachedModel(settings.model, DEFAULT_TASK, cache_dir, {"dtype": name})
        heads[name] = head_of(calibrate(model=model.scorer()))
        for learned in dict.fromkeys([name, "float32"]):
            found[learned, name] = [answer(rows, model=model.scorer(heads[learned])) for rows in tests]
    records = [
        {"learned in": learned, "runs in": name, **_compared(own, found["float32", "float32"])}
        for (learned, name), own in found.items()
    ]
    table = markdown_table(list(records[0]), [list(record.values()) for record in records])
    return write_results(out, records, f"In percent, as means over {', '.join(settings.sets)}.\n\n{table}", {})


def _compared(ours: Sequence[Sequence[Row]], exact: Sequence[Sequence[Row]]) -> Record:
    pairs = [pair for sets in zip(ours, exact, strict=True) for pair in zip(*sets, strict=True)]
    moves = [
        abs(one["confidence"] - other["confidence"])
        for one, other in pairs
        if one["prediction"] == other["prediction"]
    ]
    labels, errors = [], []
    for sets in ours, exact:
        labels.append([[bool(row["correct"]) for row in rows] for rows in sets])
        errors.append([[(row["confidence"] - bool(row["correct"])) ** 2 for row in rows] for rows in sets])
    return {
        "same answers": f"{100 * len(moves) / len(pairs):.1f}",
        "change of their confidence: mean / largest": f"{100 * np.mean(moves):.1f} / {100 * max(moves):.1f}",
        "accuracy": mean_difference(labels[0], labels[1]),
        "Brier score": mean_difference(errors[0], errors[1], digits=2),
        "ECE": f"{100 * np.mean([ece_of(rows) for rows in ours]):.1f}",
    }
