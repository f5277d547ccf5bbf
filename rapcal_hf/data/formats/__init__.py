"""One module for each file format, each with `read` and `write`. A module is imported when it is needed."""

import importlib
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, cast

from rapcal_hf.data.options import ReadOptions
from rapcal_hf.errors import InputError

# Each record comes with the row number under which its user would look for it.
Records = Generator[tuple[int, Mapping[Any, Any]], None, None]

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

    def write(self, rows: Iterable[dict[str, Any]], path: Path, name: str) -> None: ...


def format_of(path: Path) -> Format:
    module = _MODULES.get(path.suffix.lower())
    if module is None:
        found = f"the suffix {path.suffix}" if path.suffix else "no suffix"
        raise InputError(f"{path} has {found}. A table must be a .jsonl, .json, .csv, .tsv, .xlsx or .parquet file.")
    return cast(Format, importlib.import_module(f"{__name__}.{module}"))
