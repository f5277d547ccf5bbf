"""What every study writes: finished parts, records, Markdown tables and plots."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from matplotlib.figure import Figure

from rapcal_hf._atomic import atomic_file
from rapcal_hf.data.journal import Journal

# One object of `results.json`.
Record: TypeAlias = dict[str, Any]


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of cells that are text already.

    >>> print(markdown_table(["method", "ECE"], [["platt", "3.1"]]))
    | method | ECE |
    | --- | --- |
    | platt | 3.1 |
    """
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def write_results(out: Path, records: list[Record], markdown: str, plots: Mapping[str, Figure]) -> str:
    """Write `results.json`, `tables.md` and each plot under its file name, and return the Markdown."""
    for name, text in {"results.json": json.dumps(records, allow_nan=False), "tables.md": markdown}.items():
        with atomic_file(out / name) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
    for name, figure in plots.items():
        with atomic_file(out / name) as temporary:
            figure.savefig(temporary, format="png", dpi=80)
    return markdown


def stored(folder: Path, key: object, compute: Callable[[], list[Record]]) -> list[Record]:
    """What `compute` gives, kept in `folder` for the next run. `key` is JSON, of all that shapes it."""
    journal = Journal(None, json.dumps(key, sort_keys=True, default=str), folder=folder)
    if (found := journal.get(0, [])) is None:
        journal.put(0, [], found := compute())
    return found


def local_files(model: str) -> list[tuple[str, int, int]]:
    """For a key: what changes when a model's folder does, without reading its weights. A Hub id gives nothing."""
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(Path(model).glob("*"))]
