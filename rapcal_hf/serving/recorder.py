"""What a server records of the rows that it has scored: metrics and, optionally, a log."""

import logging
import os
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pydantic_core

from rapcal_hf.data import Row
from rapcal_hf.errors import InputError
from rapcal_hf.grading.rows import has_no_answer
from rapcal_hf.serving.completions import with_flags
from rapcal_hf.serving.metrics import Metrics

logger = logging.getLogger(__name__)


class RowLog:
    """A JSONL file that grows by whole lines. Several servers on one machine may share it, and it may be rotated.

    Making one checks that it can be written. A new file is readable only by its owner, since it holds users' text.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if self.path.suffix.lower() not in (".jsonl", ".ndjson"):
            raise InputError(f"--log grows by one line a row, so its name must end in .jsonl, and {path} does not.")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "a+b", opener=_private) as file:
                file.seek(max(0, file.tell() - 1))
                if file.read(1) not in (b"", b"\n"):
                    file.write(b"\n")
        except OSError as error:
            raise InputError(f"Cannot write the log {path}: {error.strerror}.") from None

    def append(self, rows: Sequence[Row]) -> None:
        """Write all of the rows or, on a full disk, none."""
        lines = b"".join(pydantic_core.to_json(row, inf_nan_mode="null") + b"\n" for row in rows)
        with open(self.path, "ab", buffering=0, opener=_private) as file:
            if (written := file.write(lines)) < len(lines):
                file.truncate(file.tell() - written)
                raise OSError("the disk is full")


class Recorder:
    """A log that cannot be written fails no request: the rows that it lacks are counted."""

    def __init__(self, metrics: Metrics, log: RowLog | None) -> None:
        self.metrics, self._log = metrics, log
        self._is_failing = False

    def record(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self.metrics.count_reply(row)
        if self._log is None:
            return
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        try:
            self._log.append([{**_readable(row), "time": time} for row in rows])
        except OSError as error:
            self.metrics.unlogged_rows.inc(len(rows))
            if not self._is_failing:
                logger.error("Cannot write the log %s: %s. Requests are still served.", self._log.path, error)
            self._is_failing = True
        else:
            self._is_failing = False


def _readable(row: Row) -> Row:
    """The commands that read a log join labels by `id`, and skip the rows flagged `failed`."""
    if row.get("id") is None:
        row = {**row, "id": f"row-{secrets.token_hex(12)}"}
    return with_flags(row, "failed") if row.get("confidence") is None and not has_no_answer(row) else row


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
