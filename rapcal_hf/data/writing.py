"""Write a table in the format that its suffix names."""

import os
from collections.abc import Iterable
from pathlib import Path

from rapcal_hf.core.files import atomic_file
from rapcal_hf.data.formats import format_of
from rapcal_hf.data.table import Row, Table


def write_table(rows: Iterable[Row], path: str | os.PathLike[str], *, umask: int = 0) -> None:
    """Write rows to a JSONL, JSON, CSV, TSV, XLSX or Parquet file, creating its folder if need be.

    The rows are streamed, and the file is replaced atomically. The permission bits in `umask` are cleared, and a
    copy of a `Table` is no more readable than its source file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_table([{"question": "Why?", "correct": True}], f"{folder}/rows.csv")
    ...     Path(folder, "rows.csv").read_text().split()
    ['question,correct', 'Why?,true']

    Raises:
        InputError: The suffix is unknown, or the format cannot hold a row, which the message names.
    """
    file_format = format_of(Path(path))
    with atomic_file(path, umask | (rows.umask if isinstance(rows, Table) else 0)) as temporary:
        file_format.write(rows, temporary, os.fspath(path))
