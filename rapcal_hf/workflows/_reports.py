"""Where the light commands write their pages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import TypeAlias

from rapcal_hf._atomic import atomic_file
from rapcal_hf.data import Table
from rapcal_hf.data.journal import claim
from rapcal_hf.data.output import check_output

Report: TypeAlias = str | os.PathLike[str]


@contextmanager
def claim_report(report: Report | None, inputs: object) -> Iterator[None]:
    """Refuse, before any work is done, a page that could not be written, and keep other runs from writing it."""
    check_output(report, inputs=inputs, suffixes=(".html", ".htm"))
    with claim(report):
        yield


def write_report(report: Report, page: str) -> None:
    with atomic_file(report) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def public_name(table: Table) -> str:
    """A report gets passed around, and the folders above the file are nobody's business."""
    return PurePath(table.source).name if os.path.isfile(table.source) else table.source
