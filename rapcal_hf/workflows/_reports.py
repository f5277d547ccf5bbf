"""Checks and writes the HTML file of `--report`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TypeAlias

from rapcal_hf.core.files import atomic_file
from rapcal_hf.core.lock import claim
from rapcal_hf.data import Table
from rapcal_hf.data.output import check_output
from rapcal_hf.errors import WouldReplaceError

Report: TypeAlias = str | os.PathLike[str]
# Reports of every version have this near their start.
_OUR_POLICY = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
_START_BYTES = 1000


@contextmanager
def claim_report(report: Report | None, inputs: object, *, force: bool) -> Iterator[None]:
    """Check, before any work is done, that the report may be written, and lock it against other writers."""
    check_output(report, inputs=inputs, force=force, suffixes=(".html", ".htm"))
    if report is not None and not force and (path := Path(report).expanduser()).exists():
        with path.open("rb") as file:
            if (start := file.read(_START_BYTES)) and _OUR_POLICY not in start:
                raise WouldReplaceError.of(report, "holds a page that is not an earlier report")
    with claim(report):
        yield


def write_report(report: Report, page: str, *shown: Table | None) -> None:
    """Write the page, with file permissions as strict as those of the tables that it shows."""
    with atomic_file(report, Table.concat(table[:0] for table in shown if table).umask) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def public_name(table: Table) -> str:
    """The table's name without its folders, since reports get shared."""
    return PurePath(table.source).name if os.path.isfile(table.source) else table.source
