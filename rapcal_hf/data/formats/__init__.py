"""One module for each file format, each with `read` and `write`. A module is imported when it is needed."""

import importlib
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Protocol, cast

from rapcal_hf.core.rows import Row
from rapcal_hf.data.formats.archives import OPENERS
from rapcal_hf.data.options import ReadOptions
from rapcal_hf.data.plain import Record
from rapcal_hf.errors import InputError

# Each record comes with the row number that an editor or a spreadsheet shows.
Records = Generator[tuple[int, Record], None, None]

_MODULES = {
    ".jsonl": "json_rows",
    ".ndjson": "json_rows",
    ".json": "json_rows",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
}
SUFFIXES = tuple(_MODULES)


class Format(Protocol):
    """`name` is the file as the user wrote it, for messages."""

    def read(self, path: Path, name: str, options: ReadOptions) -> Records: ...

    def write(self, rows: Iterable[Row], path: Path, name: str) -> None: ...


def table_suffix(path: Path) -> str:
    """The suffix of the table itself, as `.csv` in `rows.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()


def format_of(path: Path, *, reading: bool = False) -> Format:
    """The module for a file's suffix. A text format may be compressed for reading only."""
    may_be_compressed = reading and _MODULES.get(table_suffix(path)) in ("json_rows", "delimited")
    module = _MODULES.get(table_suffix(path) if may_be_compressed else path.suffix.lower())
    if module is None:
        found = f"the suffix {path.suffix}" if path.suffix else "no suffix"
        raise InputError(f"{path} has {found}. A table must be a .jsonl, .json, .csv, .tsv, .xlsx or .parquet file.")
    return cast(Format, importlib.import_module(f"{__name__}.{module}"))
