"""What every study writes: records, Markdown tables, plots, and the model passes that it keeps."""

import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from matplotlib.figure import Figure

from rapcal_hf.benchmark.out_folder import RESULTS_FILE, TABLES_FILE, write_files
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
    contents = {
        RESULTS_FILE: f"{json.dumps(records, allow_nan=False)}\n".encode(),
        TABLES_FILE: f"{markdown}\n".encode(),
    }
    for name, figure in plots.items():
        figure.savefig(image := io.BytesIO(), format="png", dpi=80)
        contents[name] = image.getvalue()
    write_files(out, contents)
    return markdown


def stored(folder: Path, key: object, compute: Callable[[], list[Record]]) -> list[Record]:
    """What `compute` gives, kept in `folder` for the next run. `key` is JSON, of all that shapes it.

    This is for what a model gave. Figures also depend on code, and go in `Parts`.
    """
    journal = Journal(None, json.dumps(key, sort_keys=True, default=str), folder=folder)
    if (found := journal.get(0, [])) is None:
        journal.put(0, [], found := compute())
    return found
