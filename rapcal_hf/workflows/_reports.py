"""Where the light commands write their pages."""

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
# Every report that was ever written has this near its start.
_OUR_POLICY = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
_START_BYTES = 1000


@contextmanager
def claim_report(report: Report | None, inputs: object, *, force: bool) -> Iterator[None]:
    """Reject, before any work is done, a page that could not or should not be written, and be its only writer."""
    check_output(report, inputs=inputs, force=force, suffixes=(".html", ".htm"))
    if report is not None and not force and (path := Path(report).expanduser()).exists():
        with path.open("rb") as file:
            if (start := file.read(_START_BYTES)) and _OUR_POLICY not in start:
                raise WouldReplaceError.of(report, "holds a page that is no earlier report")
    with claim(report):
        yield


def write_report(report: Report, page: str, *shown: Table | None) -> None:
    """The page is as private as the tables that it shows."""
    with atomic_file(report, Table.concat(table[:0] for table in shown if table).umask) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def public_name(table: Table) -> str:
    """A report gets passed around, and the folders above the file are nobody's business."""
    return PurePath(table.source).name if os.path.isfile(table.source) else table.source
